"""The devices that are connected, and the one way to send them a call."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from secrets import token_hex
from typing import Any, Protocol

from msgspec import Raw
from twisted.internet.defer import CancelledError, Deferred, TimeoutError

from xwbridge.access.keys import Key
from xwbridge.nodes.device import frames
from xwbridge.tree.commands import Arguments
from xwbridge.tree.errors import HtbpError, unavailable
from xwbridge.tree.node import Node, Presence
from xwbridge.wire import json
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.shapes import timestamp

STALE_SECONDS = 90
MAX_CALLS_IN_FLIGHT = 256

#: From the caller's owner, the producer, the call's id and its deadline: the call's `context.upload`.
UploadGrants = Callable[[str, str, str, float], AbstractContextManager[dict[str, object]]]


class NotDispatched(HtbpError):
    """No frame of the call was written, so it may be queued or tried again."""

    def __init__(self, why: str) -> None:
        super().__init__("unavailable", f"The call was not sent: {why}", retryable=True)


class Line(Protocol):
    """The socket of a device whose hello was accepted."""

    seen_at: float
    #: By call id. Each fires with the result, or fails with `Disconnected`.
    waiting: dict[str, Deferred[frames.Result]]

    def serves(self, node: Node) -> bool: ...
    def when_writable(self) -> Deferred[object] | None: ...
    def send(self, frame: bytes) -> None: ...
    def close(self) -> None: ...


class Hub:
    def __init__(self, clock: Any, uploads: UploadGrants, call_seconds: float) -> None:
        self.lines: dict[str, Line] = {}
        #: Of the devices that have no line.
        self.last_seen: dict[str, float] = {}
        #: The root node of each device, connected or not.
        self.roots: dict[str, Node] = {}
        self._clock, self._uploads, self._call_seconds = clock, uploads, call_seconds

    def presence(self, device_id: str) -> Presence:
        if (line := self.lines.get(device_id)) is None:
            return Presence("offline", timestamp(self.last_seen[device_id]))
        stale = self._clock.seconds() - line.seen_at > STALE_SECONDS
        return Presence("stale" if stale else "online", timestamp(line.seen_at))

    async def call(self, node: Node, path: str, arguments: Arguments, caller: Key) -> Raw:
        """Have the device run `path`. Raises `NotDispatched`; after any other error it may have run."""
        assert node.device
        id, now = token_hex(16), self._clock.seconds()
        deadline = now + self._call_seconds
        line = await self._free_line(node, node.device.id)
        with self._uploads(caller.owner, f"device:{node.device.id}", id, deadline) as upload:
            who = frames.Caller(caller.id, caller.owner)
            context = frames.CallContext(who, id, timestamp(now), timestamp(deadline), upload)
            result = await self._exchange(line, frames.Call(id, path, arguments, context), deadline)
        if not result.ok and (error := result.error):
            raise HtbpError(error.code, error.message, retryable=error.retryable)
        return result.value or frames.NULL

    async def _free_line(self, node: Node, device_id: str) -> Line:
        line = self.lines.get(device_id)
        if line and (writable := line.when_writable()):
            try:
                await writable.addTimeout(self._call_seconds / 2, self._clock)
            except TimeoutError:
                raise NotDispatched("the device is still receiving earlier calls") from None
            line = self.lines.get(device_id)
        if line is None or not line.serves(node):
            raise NotDispatched("the device is offline")
        if len(line.waiting) >= MAX_CALLS_IN_FLIGHT:
            raise NotDispatched(f"the device has {MAX_CALLS_IN_FLIGHT} calls in flight")
        return line

    async def _exchange(self, line: Line, call: frames.Call, deadline: float) -> frames.Result:
        if len(frame := json.encode(call)) > frames.MAX_FRAME_BYTES:
            raise HtbpError(
                "rate_limited", f"A call to a device has at most {frames.MAX_FRAME_BYTES >> 20} MiB"
            )
        answer = line.waiting[call.id] = Deferred[frames.Result]()
        timer = self._clock.callLater(max(0, deadline - self._clock.seconds()), answer.cancel)
        line.send(frame)
        try:
            return await answer
        except Disconnected:
            raise unavailable("The device disconnected during the call, which may have run") from None
        except CancelledError:
            line.send(json.encode(frames.Cancel(call.id)))
            if timer.active():
                raise
            late = f"The device did not answer within {self._call_seconds:g} s; the call may have run"
            raise unavailable(late) from None
        finally:
            line.waiting.pop(call.id, None)
            if timer.active():
                timer.cancel()
