"""`/api/key`: whose the caller's key is, and what it may do."""

from xwbridge.access.scopes import ACTIONS
from xwbridge.tree import paths
from xwbridge.web.htbp import HtbpResource, answer, respond_json
from xwbridge.web.site import Refusal, Request

MAX_PATHS = 32


class RightsResource(HtbpResource):
    """It reads only the key's own scopes, so it tells nothing of which nodes exist."""

    def admit(self, request: Request) -> None:
        if request.method != b"GET":
            raise Refusal(404, "This path takes GET")

    def render(self, request: Request) -> int:
        if len(asked := request.query.get("path", [])) > MAX_PATHS:
            raise Refusal(400, f"Ask about at most {MAX_PATHS} paths at a time")
        return answer(request, _report(request, asked))


async def _report(request: Request, asked: list[str]) -> None:
    key = request.key
    granted = {action for scope in key.scopes.listed if scope.effect != "deny" for action in scope.actions}
    places = {path: paths.normalise(path) for path in asked}
    rights = {
        "somewhere": [action for action in ACTIONS if action in granted],
        "may": {path: [a for a in ACTIONS if key.may(a, place)] for path, place in places.items()},
    }
    request.setHeader(b"Cache-Control", b"no-store")
    respond_json(request, {"id": key.id, "owner": key.owner, **rights})
