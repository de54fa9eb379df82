"""JSON-RPC over WebSocket, plain HTTP and server-sent events. One peer factory serves all three."""

from collections.abc import Callable
from typing import Any

from twisted.internet.task import LoopingCall
from twisted.web.server import NOT_DONE_YET

from xwbridge.access.keys import Key
from xwbridge.web.exchange import Exchange
from xwbridge.web.site import JSON, Refusal, Request, Resource
from xwbridge.wire import json, jsonrpc
from xwbridge.wire.channel import Channel, ignore
from xwbridge.wire.websocket import Acceptor, WebSocket

#: Makes the peer that serves a channel, from the caller's key and the base of links to this daemon.
PeerFactory = Callable[[Channel, Key, Callable[[], str]], jsonrpc.Peer]

KEEPALIVE_SECONDS = 20

_KEEPALIVE = jsonrpc.notification("xworkmate.bridge.keepalive", {"intervalMs": KEEPALIVE_SECONDS * 1000})
_CODES = {401: -32001, 403: -32003, 404: jsonrpc.METHOD_NOT_FOUND, 500: jsonrpc.INTERNAL_ERROR}


class RpcResource(Resource):
    """A resource of the app's protocol, which takes one verb and words its refusals as JSON-RPC."""

    verbs: tuple[bytes, ...] = (b"GET", b"HEAD")

    def admit(self, request: Request) -> None:
        if request.method not in self.verbs:
            request.setHeader(b"Allow", b", ".join(self.verbs))
            raise Refusal(405, f"This path takes {self.verbs[0].decode()}")

    def error_body(self, refusal: Refusal) -> bytes:
        error = {"code": _CODES.get(refusal.status, jsonrpc.INVALID_REQUEST), "message": refusal.message}
        return json.encode({"jsonrpc": "2.0", "id": None, "ok": False, "error": error})


class SocketResource(RpcResource):
    verbs = (b"GET",)

    def __init__(self, reactor: Any, peers: PeerFactory) -> None:
        super().__init__()
        self._acceptor, self._peers = Acceptor(reactor), peers

    def render(self, request: Request) -> int:
        key, base_url, keyring = request.key, request.base_url, request.site.keyring

        def accept(socket: WebSocket) -> None:
            self._peers(socket, key, lambda: base_url)
            socket.close_when(keyring.when_changed(key))

        request.hand_over(self._acceptor.protocol(accept))
        return NOT_DONE_YET


class PostResource(RpcResource):
    verbs = (b"POST",)

    def __init__(self, reactor: Any, peers: PeerFactory) -> None:
        super().__init__()
        self._reactor, self._peers = reactor, peers

    def render(self, request: Request) -> int:
        exchange = _Exchange(self._reactor, request)
        self._peers(exchange, request.key, lambda: request.base_url).receive(request.body)
        exchange.receiver = ignore
        if not exchange.closed.fired:
            exchange.stay_open()
        return NOT_DONE_YET


class _Exchange(Exchange):
    """A client that accepts no stream gets no notifications."""

    def stay_open(self) -> None:
        request = self._request
        request.content.truncate(0)
        self.close_when_client_leaves()
        self._close_when_key_changes()
        if self.notifies:
            self._stream(b"")
            request.registerProducer(self, True)
            keepalive = LoopingCall(self.send, _KEEPALIVE)
            keepalive.clock = self._clock
            keepalive.start(KEEPALIVE_SECONDS, now=False)
            self.closed.listen(lambda _: keepalive.stop())

    def send(self, message: bytes) -> None:
        if self.notifies and not self.closed.fired:
            self._stream(b"data: %b\n\n" % message)

    def reply(self, message: bytes, error_code: int = 0) -> None:
        if self.closed.fired:
            return
        self.closed.fire("answered")
        if self._request.startedWriting or (self.notifies and not error_code):
            self._stream(b"data: %b\n\ndata: [DONE]\n\n" % message)
            self._request.unregisterProducer()
            self._request.finish()
        else:
            unreadable = error_code in (jsonrpc.PARSE_ERROR, jsonrpc.INVALID_REQUEST)
            self._request.respond(400 if unreadable else 200, JSON, message)
