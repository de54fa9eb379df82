"""Every use of Twisted's and Autobahn's internals. `tests/wire/test_internals.py` pins them."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from autobahn.websocket.protocol import WebSocketProtocol
from twisted.internet import tcp
from twisted.protocols.policies import ProtocolWrapper

_CONTROL_OPCODES = frozenset(range(8, 16))
_unflushed: dict[Any, None] = {}


def write_promptly(transport: Any) -> None:
    """Flush this socket at the end of each reactor pass, without first polling it.

    A socket is nearly always writable. Asking costs two more system calls and one more pass.
    """
    if isinstance(transport := _beneath_tls(transport), tcp.Connection):
        transport.startWriting = partial(_flush_soon, transport)  # type: ignore[method-assign]
        transport.SEND_LIMIT = 1 << 20


def unsent_bytes(transport: Any) -> int:
    """How much a socket's transport holds that the kernel has not taken yet."""
    transport = _beneath_tls(transport)
    return len(transport.dataBuffer) - int(transport.offset) + int(transport._tempDataLen)


def _beneath_tls(transport: Any) -> Any:
    return transport.transport if isinstance(transport, ProtocolWrapper) else transport


def _flush_soon(transport: Any) -> None:
    if not _unflushed:
        transport.reactor.callLater(0, _flush)
    _unflushed[transport] = None


def _flush() -> None:
    transports = list(_unflushed)
    _unflushed.clear()
    for transport in transports:
        # Closing, errors and a full socket all take the reactor's usual path.
        if transport.connected and (transport.disconnecting or transport.doWrite() or transport.dataBuffer):
            transport.reactor.addWriter(transport)


def limit_response_heads(protocol: Any, limit: int) -> None:
    """Make an `HTTP11ClientProtocol` hang up on a head over `limit`. It would keep every line."""
    receive, size = protocol.dataReceived, 0

    def counted(data: bytes) -> None:
        nonlocal size
        receive(data)
        size = size + len(data) if protocol._parser and protocol._parser.state in ("STATUS", "HEADER") else 0
        if size > limit:
            protocol.transport.abortConnection()

    protocol.dataReceived = counted


def request_line(channel: Any) -> tuple[bytes, bytes, bytes]:
    """Method, target and version of the request whose body an `HTTPChannel` is about to read."""
    return channel._command, channel._path, channel._version


def stop_parsing(channel: Any) -> None:
    """Make an `HTTPChannel` discard the rest of its input, and never invite more of it."""

    def discard(*data: bytes) -> None:
        pass

    channel.dataReceived = channel.lineReceived = channel.rawDataReceived = discard
    channel.allContentReceived = channel._send100Continue = discard


def switch_protocol(channel: Any, protocol: Any) -> None:
    """Give an `HTTPChannel`'s connection to another protocol."""
    transport = channel.transport
    transport.unregisterProducer()
    if isinstance(transport, ProtocolWrapper):
        transport.wrappedProtocol = protocol
    else:
        transport.protocol = protocol
    protocol.makeConnection(transport)


def add_default_headers(headers: Any, defaults: Iterable[tuple[bytes, bytes]]) -> None:
    """Set those that are not set yet, unchecked: names in canonical case, values of one line."""
    for name, value in defaults:
        headers._rawHeaders.setdefault(name, [value])


class _Unlogged:
    def __getattr__(self, level: str) -> Any:
        return lambda *args, **fields: None


class LeanWebSocket:
    """Autobahn without its debug formatting, which costs more than its parser. Mix it in first."""

    _parts: list[bytes]
    log = _Unlogged()
    # Autobahn copies these from the factory, and pretty-prints them, for each connection.
    CONFIG_ATTRS: tuple[str, ...] = ()

    def adopt_options(self, factory: Any) -> None:
        side = (
            WebSocketProtocol.CONFIG_ATTRS_SERVER
            if factory.isServer
            else WebSocketProtocol.CONFIG_ATTRS_CLIENT
        )
        for name in (*WebSocketProtocol.CONFIG_ATTRS_COMMON, *side):
            setattr(self, name, getattr(factory, name))

    def dataReceived(self: Any, data: bytes) -> None:
        self.data += data
        self.consumeData()

    def sendData(self: Any, data: bytes, sync: bool = False, chopsize: int | None = None) -> None:
        self.transport.write(data)

    # Autobahn's parser calls these three. Its own versions also serve compression, statistics and
    # a streaming interface, and their size limit would apply to what we send as well.

    def onFrameBegin(self: Any) -> None:
        if self.current_frame.opcode in _CONTROL_OPCODES:
            WebSocketProtocol.onFrameBegin(self)
            return
        if not self.inside_message:
            self.inside_message, self._parts, self._size = True, [], 0
        self._size += self.current_frame.length
        if self._size > self.max_message_bytes and not self.failedByMe:
            self.message_too_long()

    def onFrameData(self: Any, payload: bytes) -> None:
        if self.current_frame.opcode in _CONTROL_OPCODES:
            WebSocketProtocol.onFrameData(self, payload)
        elif payload and not self.failedByMe:
            self._parts.append(payload)

    def onFrameEnd(self: Any) -> None:
        if self.current_frame.opcode in _CONTROL_OPCODES:
            WebSocketProtocol.onFrameEnd(self)
            return
        is_last, self.current_frame = self.current_frame.fin, None
        if self.autoPingTimeoutCall:
            self._cancelAutoPingTimeoutCall()  # Any traffic shows that the other side is alive.
        if is_last:
            message, self._parts, self.inside_message = b"".join(self._parts), [], False
            if not self.failedByMe:
                self.channel.receiver(message)

    def fail_as_too_long(self: Any, reason: str) -> None:
        self._fail_connection(WebSocketProtocol.CLOSE_STATUS_CODE_MESSAGE_TOO_BIG, reason)
