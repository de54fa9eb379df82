"""Autobahn's protocols, less the work that they do for features which we do not use."""

from functools import cache
from io import BytesIO
from typing import Any

from autobahn.websocket import protocol
from autobahn.websocket.protocol import WebSocketProtocol
from msgspec import Struct
from twisted.internet.interfaces import IDelayedCall
from websockets.frames import Frame, Opcode
from websockets.speedups import apply_mask

from xwbridge.wire.channel import HANG_UP_SECONDS, SMALL_MESSAGE_BYTES

_CONTROL_OPCODES = frozenset(range(8, 16))
_OPEN = WebSocketProtocol.STATE_OPEN
_MAX_CONTROL_BYTES = 125
_LONG_READ_BYTES = 2048
#: The head of a frame is kept for each length below this.
_USUAL_BYTES = 2048


class _Masker(Struct, gc=False):
    """Autobahn's own allocates through cffi for each frame, and copies its payload three times."""

    mask: bytes = b""
    length: int = 0
    done: int = 0

    def pointer(self) -> int:
        return self.done

    def process(self, data: bytes) -> bytes:
        mask, turn = bytes(self.mask), self.done % 4
        self.done += len(data)
        return apply_mask(data, mask[turn:] + mask[:turn]) if mask else data


class _FrameHeader(Struct, gc=False):
    opcode: int
    fin: bool
    rsv: int
    length: int
    mask: bytes | None


vars(protocol).update(create_xor_masker=_Masker, XorMaskerNull=_Masker, FrameHeader=_FrameHeader)
# These only dress up the fields of debug lines, which nobody reads.
vars(protocol).update(dict.fromkeys(["hltype", "hlval", "pformat"], lambda field, **style: ""))


class _Unlogged:
    def _drop(self, *args: object, **fields: object) -> None:
        pass

    trace = debug = info = warn = error = failure = _drop


def options_of(factory: Any) -> dict[str, Any]:
    """What a protocol needs of its factory, as attributes."""
    side = (
        WebSocketProtocol.CONFIG_ATTRS_SERVER if factory.isServer else WebSocketProtocol.CONFIG_ATTRS_CLIENT
    )
    names = *WebSocketProtocol.CONFIG_ATTRS_COMMON, *side
    return {"factory": factory} | {name: getattr(factory, name) for name in names}


class LeanWebSocket:
    """Autobahn without its debug formatting, which costs more than its parser. Mix it in first.

    Give it the attributes that `options_of` lists.
    """

    channel: Any
    log = _Unlogged()
    # Autobahn copies these from the factory, and pretty-prints them, for each connection.
    CONFIG_ATTRS: tuple[str, ...] = ()
    #: It grows in place and gives its bytes away, so a long message is never copied whole.
    _message: BytesIO | None = None
    _hang_up: IDelayedCall | None = None

    def dataReceived(self: Any, data: bytes) -> None:
        if self.autoPingTimeoutCall and self.state == _OPEN:
            self._cancelAutoPingTimeoutCall()  # Any traffic shows that the other side is alive.
        self.data += data
        if len(data) < _LONG_READ_BYTES or self.state != _OPEN:
            self.consumeData()
        else:  # The parser slices twice for each frame, which would copy all the frames behind it.
            self.data = memoryview(self.data)
            self.consumeData()
            self.data = bytes(self.data)

    def sendData(self: Any, data: bytes, sync: bool = False, chopsize: int | None = None) -> None:
        self.transport.write(data)

    def send_text(self: Any, message: bytes) -> None:
        self.sendFrame(Opcode.TEXT, message)

    # Autobahn's parser calls these three. Its own versions also serve compression, statistics and
    # a streaming interface, and their size limit would apply to what we send as well.

    def onFrameBegin(self: Any) -> None:
        frame, data = self.current_frame, self.data
        end = frame.length
        if frame.opcode in _CONTROL_OPCODES:
            WebSocketProtocol.onFrameBegin(self)
        elif frame.fin and not self.inside_message and len(data) >= end <= self.max_message_bytes:
            # A whole message has arrived, as it mostly has. That spares the parser a second round.
            self.data = data[end:]
            self._deliver(apply_mask(data[:end], frame.mask) if frame.mask else bytes(data[:end]))
        else:
            if not self.inside_message:
                self.inside_message, self._message = True, BytesIO()
            if self._message.tell() + end > self.max_message_bytes and not self.failedByMe:
                self.message_too_long()

    def onFrameData(self: Any, payload: bytes) -> None:
        if self.current_frame.opcode in _CONTROL_OPCODES:
            if self.current_frame.length <= _MAX_CONTROL_BYTES:  # A longer one has failed the connection.
                WebSocketProtocol.onFrameData(self, payload)
        elif not self.failedByMe:
            self._message.write(payload)
            if self._message.tell() > SMALL_MESSAGE_BYTES:
                self.on_bulk(len(payload))

    def onFrameEnd(self: Any) -> None:
        if self.current_frame.opcode in _CONTROL_OPCODES:
            WebSocketProtocol.onFrameEnd(self)
        elif self.current_frame.fin:
            message, self._message, self.inside_message = self._message.getvalue(), None, False
            self._deliver(message)
        else:
            self.current_frame = None

    def _deliver(self: Any, message: bytes) -> None:
        self.current_frame = self.current_frame_masker = None  # Its mask may be a view of the whole read.
        if self.state == _OPEN:  # Or a revoked key could ask on, unanswered, while we close.
            self.channel.receiver(message)

    # Autobahn waits for ever for a server that has said goodbye to hang up, and for TLS or unread
    # output to let go of a connection that it closes itself.

    def onCloseFrame(self: Any, code: Any, reasonRaw: Any) -> bool | None:
        self._hang_up_soon()
        return WebSocketProtocol.onCloseFrame(self, code, reasonRaw)

    def dropConnection(self: Any, abort: bool = False) -> None:
        self._hang_up_soon()
        WebSocketProtocol.dropConnection(self, abort)

    def _hang_up_soon(self: Any) -> None:
        if not self._hang_up and self.transport.connected:
            self._hang_up = self.factory.reactor.callLater(HANG_UP_SECONDS, self.transport.abortConnection)

    def _connectionLost(self: Any, reason: Any) -> None:
        if self._hang_up and self._hang_up.active():
            self._hang_up.cancel()
        WebSocketProtocol._connectionLost(self, reason)
        # The others refer back to it, which would leave it all to the garbage collector.
        self._message = self.channel = self.is_closed = None
        vars(self).pop("on_bulk", None)

    def onAutoPingTimeout(self: Any) -> None:
        """Behind a backlog the ping or its answer waits its turn, and the check for a stall judges."""
        self.autoPingTimeoutCall = None
        if self.channel.congested:
            self._cancelAutoPingTimeoutCall()  # It also asks again later.
        else:
            WebSocketProtocol.onAutoPingTimeout(self)

    def on_bulk(self, size: int) -> None:
        """Hears of each addition to a large message that is coming in, or to a backlog that is going out."""

    @property
    def unfinished_bytes(self) -> int:
        return self._message.tell() if self._message else 0

    def fail_as_too_heavy(self: Any, reason: str) -> None:
        self._message = BytesIO()
        self._fail_connection(WebSocketProtocol.CLOSE_STATUS_CODE_TRY_AGAIN_LATER, reason)

    def fail_as_too_long(self: Any, reason: str) -> None:
        self._fail_connection(WebSocketProtocol.CLOSE_STATUS_CODE_MESSAGE_TOO_BIG, reason)


class LeanServerWebSocket(LeanWebSocket):
    """Also without the description of each connection that Autobahn draws up for WAMP."""

    def connectionMade(self: Any) -> None:
        WebSocketProtocol._connectionMade(self)

    def connectionLost(self: Any, reason: Any = None) -> None:
        self._connectionLost(reason)

    def send_text(self: Any, message: bytes) -> None:
        if len(message) < _USUAL_BYTES:
            self.transport.write(_head_of_text(len(message)) + message)
        else:
            self.sendFrame(Opcode.TEXT, message)


@cache
def _head_of_text(length: int) -> bytes:
    """A server's frame has no mask, so all those of one length begin alike."""
    frame = Frame(Opcode.TEXT, bytes(length)).serialize(mask=False)
    return frame[: len(frame) - length]
