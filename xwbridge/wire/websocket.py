"""WebSockets as channels, in both directions, on Autobahn."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from autobahn.twisted.websocket import (
    WebSocketClientFactory,
    WebSocketClientProtocol,
    WebSocketServerFactory,
    WebSocketServerProtocol,
)
from twisted.internet.defer import Deferred

from xwbridge import __version__
from xwbridge.wire import json
from xwbridge.wire.channel import MAX_HEAD_BYTES, MAX_MESSAGE_BYTES, Disconnected, ignore
from xwbridge.wire.dialling import BAD_CERTIFICATE, CONNECT_SECONDS, dial, endpoint_for, is_bad_certificate
from xwbridge.wire.framing import TooLong
from xwbridge.wire.gather import Gatherer
from xwbridge.wire.internals.sockets import read_fully, unsent_bytes, write_promptly
from xwbridge.wire.internals.websocket import LeanServerWebSocket, LeanWebSocket, options_of
from xwbridge.wire.outbox import PIECE_BYTES, Outbox
from xwbridge.wire.stall import SocketChannel

_USER_AGENT = f"xwbridge/{__version__}"
PING_SECONDS = 30
_CONTINUATION, _TEXT = 0, 1
_OPEN = WebSocketClientProtocol.STATE_OPEN
_OPTIONS: dict[str, Any] = {
    "failByDrop": False,
    "utf8validateIncoming": False,  # Bad bytes fail their own request, not all that share its socket.
}


class WebSocket(SocketChannel):
    #: The code that the other side closed with, if it sent one.
    close_code: int | None = None
    #: Whether the transport has asked for a pause since it last ran dry. Under TLS it asks only once.
    _full = False

    def __init__(self, clock: Any, protocol: Any) -> None:
        super().__init__(clock, protocol.transport)
        self.on_pong: Callable[[], object] = lambda: None
        self._protocol = protocol
        #: It holds a long message, and all those behind it.
        self._outbox: Outbox | None = None
        self.transport.registerProducer(self, True)

    def send(self, message: bytes) -> None:
        if not message.isascii():  # What an upstream said goes on as it came, but a bad byte ends a socket.
            message = json.as_utf8(message)
        if self._outbox or len(message) > PIECE_BYTES:
            self.send_parts([message], len(message))
        elif self._protocol.state == _OPEN:
            self.written += len(message)
            self._protocol.send_text(message)
            if self.congested:
                self._protocol.on_bulk(len(message))

    def send_parts(self, parts: Iterable[bytes], size: int) -> None:
        if not self.closed.fired:
            self._outbox = self._outbox or Outbox()
            self._outbox.add(parts, size)
            self._fill()
            if self.congested:
                self._protocol.on_bulk(size)

    @property
    def backlog_bytes(self) -> int:
        return unsent_bytes(self.transport) + (self._outbox.size if self._outbox else 0)

    def _fill(self, *, regardless: bool = False) -> None:
        while self._outbox and (regardless or not self._full):
            content, is_first, is_last = self._outbox.take()
            if not self._outbox.size:
                self._outbox = None
            self._send_frame(_TEXT if is_first else _CONTINUATION, content, is_last)

    def close(self, code: int = 1000) -> None:
        self._fill(regardless=True)
        if self._protocol.state == _OPEN:
            self._protocol.sendCloseFrame(code=code)

    def pauseProducing(self) -> None:
        self._full = True
        super().pauseProducing()

    def resumeProducing(self) -> None:
        self._full = False
        self._fill()
        if not self._full:
            self._caught_up()

    def stopProducing(self) -> None:
        self._outbox = None

    def _caught_up(self) -> None:
        super().resumeProducing()

    def _send_frame(self, opcode: int, payload: memoryview, is_last: bool) -> None:
        if self._protocol.state == _OPEN:
            self.written += len(payload)
            self._protocol.sendFrame(opcode, payload, is_last)


class _ServedWebSocket(WebSocket):
    """Reads no further requests while the client leaves our answers unread."""

    def pauseProducing(self) -> None:
        super().pauseProducing()
        self.transport.pauseProducing()

    def _caught_up(self) -> None:
        self.transport.resumeProducing()
        super()._caught_up()


class _AgentWebSocket(WebSocket):
    def close(self, code: int = 1000) -> None:
        """We have given up on it, so attachments that are still waiting need not be encoded."""
        self.stopProducing()
        super().close(code)


class _Protocol(LeanWebSocket):
    factory: Any
    transport: Any
    channel: WebSocket | None = None
    max_message_bytes = MAX_MESSAGE_BYTES

    def onPong(self, payload: bytes) -> None:
        assert self.channel
        self.channel.on_pong()

    def message_too_long(self) -> None:
        reason = str(TooLong(self.max_message_bytes))
        self.fail_as_too_long(reason)
        assert self.channel
        self.channel.closed.fire(reason)

    def onClose(self, wasClean: bool, code: int | None, reason: str | None) -> None:
        if self.channel:
            self.channel.close_code = code if wasClean else None
            said = f" ({code} {reason})" if wasClean and reason else ""
            self.channel.closed.fire(f"the connection was closed{said}")
            self.channel.receiver = ignore


class _ServerProtocol(_Protocol, LeanServerWebSocket, WebSocketServerProtocol):  # type: ignore[misc]
    accept: Callable[[WebSocket], object]
    on_lost: Callable[[], object]

    def connectionLost(self, reason: Any = None) -> None:
        self.on_lost()
        super().connectionLost(reason)

    @property
    def held_bytes(self) -> int:
        if self.channel is None or self.channel.closed.fired:
            return 0
        return self.unfinished_bytes + self.channel.backlog_bytes

    def shed(self, reason: str) -> None:
        assert self.channel
        self.channel.stopProducing()
        self.fail_as_too_heavy(reason)
        self.channel.closed.fire(reason)

    def onOpen(self) -> None:
        self.channel = _ServedWebSocket(self.factory.reactor, self)
        self.accept(self.channel)


class Acceptor:
    """Builds the Autobahn protocol for an upgrade whose origin and key have been checked."""

    def __init__(
        self, reactor: Any, max_message_bytes: int = MAX_MESSAGE_BYTES, *, drop_silent: bool = False
    ) -> None:
        factory = WebSocketServerFactory(reactor=reactor, server="xwbridge")
        # Pings keep proxies open. By default they set no deadline: a client in a long frame cannot answer.
        deadline = PING_SECONDS if drop_silent else 0
        factory.setProtocolOptions(
            webStatus=False,
            openHandshakeTimeout=0,  # It gets the whole request at once.
            autoPingInterval=PING_SECONDS,
            autoPingTimeout=deadline,
            **_OPTIONS,
        )
        options = options_of(factory) | {"max_message_bytes": max_message_bytes}
        self._protocol_class = type("ServerProtocol", (_ServerProtocol,), options)

    def protocol(self, accept: Callable[[WebSocket], object]) -> Any:
        protocol = self._protocol_class()
        protocol.accept = accept
        return protocol


class _ClientProtocol(_Protocol, WebSocketClientProtocol):  # type: ignore[misc]
    def __init__(self, streams_turns: bool) -> None:
        super().__init__()
        self._streams_turns = streams_turns
        self._gatherer: Gatherer | None = None
        self.opened: Deferred[WebSocket] = Deferred(lambda _: self.transport.abortConnection())

    def connectionLost(self, reason: Any = None) -> None:
        if not self.opened.called and is_bad_certificate(reason):
            self.opened.errback(Disconnected(BAD_CERTIFICATE))
        super().connectionLost(reason)

    def dataReceived(self, data: bytes) -> None:
        super().dataReceived(data)
        if self.state == self.STATE_CONNECTING and len(self.data) > MAX_HEAD_BYTES:
            self.transport.abortConnection()
        elif self._gatherer:
            self._gatherer.on_read(len(data), ends_a_message=not self.inside_message)

    def sendData(self, data: bytes, sync: bool = False, chopsize: int | None = None) -> None:
        if self._gatherer:
            self._gatherer.on_send()
        super().sendData(data)

    def onOpen(self) -> None:
        write_promptly(self.transport)
        self.transport.setTcpKeepAlive(True)
        if self._streams_turns:
            self._gatherer = Gatherer(self.factory.reactor, self.transport, read_fully(self.transport))
        self.channel = (_AgentWebSocket if self._streams_turns else WebSocket)(self.factory.reactor, self)
        self.opened.callback(self.channel)

    def onClose(self, wasClean: bool, code: int | None, reason: str | None) -> None:
        super().onClose(wasClean, code, reason)
        if not self.opened.called:
            status = (getattr(self, "http_status_line", None) or "").split()[1:2]
            why = f"it answered HTTP {status[0]} instead of opening a WebSocket" if status else None
            self.opened.errback(Disconnected(why or "it did not open a WebSocket"))


async def connect(
    reactor: Any,
    url: str,
    headers: Mapping[str, str] | None = None,
    *,
    pings: bool = True,
    streams_turns: bool = False,
) -> WebSocket:
    """Open a WebSocket, with no `Origin`, or raise `Disconnected`.

    Set the channel's `receiver` before awaiting anything else. With `pings`, a peer that stops
    answering them is dropped; leave them off for one that does not read while it works. One that
    `streams_turns` is read in batches while it is busy.
    """
    factory = WebSocketClientFactory(url, reactor=reactor, headers=dict(headers or {}), useragent=_USER_AGENT)
    ping_seconds = PING_SECONDS if pings else 0
    factory.setProtocolOptions(
        openHandshakeTimeout=CONNECT_SECONDS,
        autoPingInterval=ping_seconds,
        autoPingTimeout=ping_seconds,
        **_OPTIONS,
    )
    protocol = _ClientProtocol(streams_turns)
    vars(protocol).update(options_of(factory))
    factory.buildProtocol = lambda address: protocol  # type: ignore[method-assign,assignment]
    endpoint = endpoint_for(reactor, factory.host, factory.port, factory.isSecure)
    if ":" in factory.host:  # From here on it is only for the Host header.
        factory.host = f"[{factory.host}]"
    await dial(endpoint, factory)
    return await protocol.opened
