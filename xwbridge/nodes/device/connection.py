"""The gateway's end of one device's WebSocket. `frames` describes what is said."""

from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from xwbridge.access.keys import Key
from xwbridge.nodes.device import frames
from xwbridge.nodes.device.roster import Roster
from xwbridge.storage.database import StorageFailure
from xwbridge.tree.errors import HtbpError, denied, invalid, parse
from xwbridge.tree.node import DeviceMark
from xwbridge.wire import json
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.waiting import Latch, spawn
from xwbridge.wire.websocket import WebSocket

HELLO_SECONDS = 30
POLICY_VIOLATION, TRY_AGAIN = 1008, 1011

_PONG = json.encode(frames.Pong())

log = Logger()


class Connection:
    """`authenticate` gives the device's key as it is now, with a latch that fires when that changes."""

    def __init__(
        self,
        clock: Any,
        socket: WebSocket,
        device_id: str,
        authenticate: Callable[[], tuple[Key, Latch[None]] | None],
        roster: Roster,
    ) -> None:
        self.seen_at: float = clock.seconds()
        self.waiting: dict[str, Deferred[frames.Result]] = {}
        self.send = socket.send
        self._clock, self._socket, self._device_id = clock, socket, device_id
        self._authenticate, self._roster = authenticate, roster
        self._mark: DeviceMark | None = None
        self._key_changed: Latch[None] | None = None
        self._greeted = self._ended = False
        self._hello_deadline = clock.callLater(HELLO_SECONDS, self.close)
        socket.receiver, socket.on_pong = self._receive, self._seen
        socket.closed.listen(self._end)

    def serves(self, device: DeviceMark, key_id: str) -> bool:
        key = self._recheck()
        return key is not None and (key_id, device) == (key.id, self._mark)

    def when_writable(self) -> Deferred[object] | None:
        return self._socket.when_writable() if self._socket.congested else None

    def close(self, code: int = 1000) -> None:
        self._socket.close(code)
        self._end()

    def _seen(self) -> None:
        self.seen_at = self._clock.seconds()

    def _receive(self, message: bytes) -> None:
        if self._ended:
            return
        self._seen()
        try:
            self._handle(parse(message, frames.FromDevice, "frame"))  # type: ignore[arg-type]
        except HtbpError as error:
            self._reject(error)

    def _handle(self, frame: frames.FromDevice) -> None:
        if isinstance(frame, frames.Hello) == self._greeted:
            raise invalid("`hello` comes first, and only once")
        match frame:
            case frames.Result() if answer := self.waiting.pop(frame.id, None):
                answer.callback(frame)
            case frames.Ping():
                self.send(_PONG)
            case frames.Hello():
                self._greeted = True
                self._hello_deadline.cancel()
                spawn(self._greet(frame))

    async def _greet(self, hello: frames.Hello) -> None:
        try:
            if hello.device_id != self._device_id:
                raise invalid("`deviceId` must equal the one in the URL")
            self._mark = await self._roster.enrol(self._key(), hello)
            if not self._ended:
                await self._roster.seize(self._device_id)
        except HtbpError as error:
            return self.close(TRY_AGAIN) if error.retryable else self._reject(error)
        except StorageFailure:
            return self.close(TRY_AGAIN)
        if self._recheck():
            self._roster.attach(self._mark, self)
            self.send(json.encode(frames.Ready(self._mark.mount_path)))
        return None

    def _key(self) -> Key:
        if not (current := self._authenticate()):
            raise denied("This key is no longer valid")
        key, changed = current
        if changed is not self._key_changed:
            self._key_changed = changed
            changed.listen(self._recheck_soon)
        return key

    def _recheck_soon(self, _: None) -> None:
        self._clock.callLater(0, self._recheck)  # The key's new version is not there yet.

    def _recheck(self) -> Key | None:
        """The key, provided that the line is open and may still hold its mount."""
        if self._ended:
            return None
        try:
            key = self._key()
            if self._mark:
                self._roster.permit(key, self._mark.mount_path)
        except HtbpError as error:
            self._reject(error)
            return None
        return key

    def _reject(self, error: HtbpError) -> None:
        log.warn("Device {id} was refused: {why!r}", id=self._device_id, why=error.message[:300])
        self.send(json.encode(frames.Error(error.body)))
        self.close(POLICY_VIOLATION)

    def _end(self, reason: str = "") -> None:
        if self._ended:
            return
        self._ended = True
        if self._hello_deadline.active():
            self._hello_deadline.cancel()
        if self._key_changed:
            self._key_changed.ignore(self._recheck_soon)
        if self._mark:
            self._roster.detach(self._mark, self)
        while self.waiting:
            self.waiting.popitem()[1].errback(Disconnected())
