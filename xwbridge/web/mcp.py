"""`/~mcp`: Streamable HTTP with no sessions. A response is plain JSON unless the tool reports progress."""

from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

from twisted.web.server import NOT_DONE_YET

from xwbridge.observe import audit
from xwbridge.tree import paths
from xwbridge.tree.errors import HtbpError
from xwbridge.tree.mcp.projection import Projection, View
from xwbridge.tree.mcp.server import McpPeer
from xwbridge.web.exchange import Exchange
from xwbridge.web.htbp import HtbpResource, caller
from xwbridge.web.site import JSON, Refusal, Request
from xwbridge.wire.jsonrpc import INTERNAL_ERROR


class McpResource(HtbpResource):
    def __init__(self, clock: Any, projection: Projection) -> None:
        super().__init__()
        self._clock, self._projection = clock, projection

    def admit(self, request: Request) -> None:
        if request.method != b"POST":
            request.setHeader(b"Allow", b"POST")
            raise Refusal(405, "This MCP server has no sessions and no standing stream: it takes POST")
        request.entry.via = "mcp"
        request.audit_as("")

    def render(self, request: Request) -> int:
        view, exchange = _view(request.uri.partition(b"?")[2]), _Exchange(self._clock, request)
        call = caller(request)
        peer = exchange.peer = McpPeer(self._clock, exchange, self._projection, view, call, exchange.header)
        peer.receive(request.body)
        if peer.notified:
            request.respond(202, None, b"")
        elif not exchange.closed.fired:
            exchange.close_when_client_leaves()
        return NOT_DONE_YET


class _Exchange(Exchange):
    peer: McpPeer

    def header(self, name: str) -> list[str]:
        return [value.decode("latin-1") for value in self._request.header_values(name.encode())]

    def send(self, message: bytes) -> None:
        if not self._request.startedWriting:
            self._close_when_key_changes()  # At once, if it already has.
        if self.closed.fired:
            return
        if not self._request.startedWriting:
            self._request.registerProducer(self, True)
        # An upstream's result goes on as it came, and a line break would end the event.
        self._stream(b"event: message\ndata: %b\n\n" % message.replace(b"\n", b" ").replace(b"\r", b" "))

    def reply(self, message: bytes, error_code: int = 0) -> None:
        failure = "disconnected" if self.closed.fired else "internal"
        outcome = failure if error_code == INTERNAL_ERROR else "invalid_argument" if error_code else "ok"
        audit.end(self._request.entry, outcome)
        if not self._request.startedWriting:
            self._request.respond(self.peer.http_status(error_code), JSON, message)
        elif not self.closed.fired:
            self.send(message)
            self._request.unregisterProducer()
            self._request.finish()
        self.closed.fire("answered")
        del self.peer, self.receiver  # They refer back to us, and a cycle would keep the body alive.


@lru_cache(maxsize=64)
def _view(query: bytes) -> View:
    match parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        case []:
            return View()
        case [("mode", "search")]:
            return View(by_search=True)
        case [("mode", "auto")]:
            return View(adapts=True)
        case [("path", path)]:
            try:
                return View(paths.normalise(path))
            except HtbpError as error:
                raise Refusal(400, error.message) from None
    raise Refusal(400, "/~mcp takes at most one of `?mode=search`, `?mode=auto` and `?path=<node>`")
