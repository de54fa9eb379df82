"""Requests that go on to a remote gateway, and its answers on their way back."""

import re
from functools import partial
from urllib.parse import quote

from xwbridge.tree.federation import calls
from xwbridge.tree.federation.hops import DIRECT, Inbound
from xwbridge.tree.federation.remote import Remote
from xwbridge.tree.results import TOOL_ERROR
from xwbridge.web.htbp import mark_tool_error
from xwbridge.web.site import Request
from xwbridge.wire.http import header

# The protocol's own types. A browser might run any other, with our origin's rights.
_INERT_TYPE = re.compile(
    rb"(application/json|text/markdown|text/plain)(; ?charset=[\w-]{1,40})?", re.IGNORECASE
)


def inbound(request: Request) -> Inbound:
    for name, _ in request.requestHeaders.getAllRawHeaders():  # Quicker than looking for each in vain.
        if name.lower().startswith(b"x-tb-"):
            return Inbound.read(partial(_sent, request))
    return DIRECT


async def forward(request: Request, remote: Remote, target: str) -> None:
    """The caller has been authorised. Of its headers, only those named here travel."""
    if query := request.uri.partition(b"?")[2]:
        target += "?" + quote(query, safe="%&=+/?:@,;")
    sent = partial(_sent, request)
    headers = {name: value for name in ("accept", "content-type") if (value := sent(name))}
    headers |= calls.idempotency_header(remote, request.key, sent(calls.IDEMPOTENCY_KEY))
    body = request.body if request.method == b"POST" else None
    response = await calls.relay(remote, target, inbound(request).via, headers, body)
    if (delivery := header(response.headers, "x-tb-delivery")) in ("realtime", "mailbox"):
        request.setHeader(b"X-Tb-Delivery", delivery)
    if TOOL_ERROR in response.headers:
        mark_tool_error(request)
    content_type = response.headers.get(b"content-type", [b""])[-1]
    is_inert = _INERT_TYPE.fullmatch(content_type)
    request.respond(response.status, content_type if is_inert else b"application/octet-stream", response.body)


def _sent(request: Request, name: str) -> str:
    return b", ".join(request.header_values(name.encode())).decode("latin-1")
