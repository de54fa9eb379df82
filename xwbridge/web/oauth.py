"""Where a person's browser returns to after signing in to a node's service."""

from html import escape

from xwbridge.nodes.oauth.grants import Grants
from xwbridge.tree.errors import HtbpError
from xwbridge.web.htbp import HtbpResource, answer
from xwbridge.web.site import Refusal, Request

_PAGE = '<!doctype html><html lang="en"><meta charset="utf-8"><title>{0}</title><h1>{0}</h1><p>{1}</p></html>'


class OAuthCallback(HtbpResource):
    """It takes no key: the sealed `state` shows that a key's holder began the sign-in."""

    def __init__(self, grants: Grants) -> None:
        super().__init__()
        self._grants = grants

    def needs_key(self, request: Request) -> bool:
        return False

    def render(self, request: Request) -> int:
        if request.method != b"GET":
            raise Refusal(404, "This path takes GET")
        return answer(request, self._finish(request))

    async def _finish(self, request: Request) -> None:
        query = {name: values[0] for name, values in request.query.items()}
        state, code, error = (query.get(name, "") for name in ("state", "code", "error"))
        try:
            path = await self._grants.finish(state, code, error, query.get("iss"))
            status, title, text = 200, "Signed in", f"{path} is authorised. You can close this page."
        except HtbpError as failure:
            status, title, text = 400, "Sign-in failed", f"{failure.message}."
        request.setHeader(b"Cache-Control", b"no-store")
        request.respond(status, b"text/html; charset=utf-8", _PAGE.format(title, escape(text)).encode())
