"""The devices that are connected, and the one way to send them a call."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from secrets import token_hex
from typing import Any, Protocol

from msgspec import Raw
from twisted.internet.defer import CancelledError, Deferred, TimeoutError

from xwbridge.access.keys import Key
from xwbridge.nodes.device import frames
from xwbridge.storage.database import StorageFailure
from xwbridge.tree.commands import Arguments
from xwbridge.tree.drain import InFlight
from xwbridge.tree.errors import HtbpError, NotDispatched, unavailable
from xwbridge.tree.node import DeviceMark, Node, Presence
from xwbridge.tree.replicas import Replicas
from xwbridge.wire import json
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.shapes import Shape, timestamp

STALE_SECONDS = 90
MAX_CALLS_IN_FLIGHT = 256
#: With a device's id, the name that the replica with its line owns.
NAME_PREFIX = "device:"
#: How long past a call's deadline the other replica's answer is waited for.
RELAY_SECONDS = 2

#: From the caller's owner, the producer, the call's id and its deadline: the call's `context.upload`.
UploadGrants = Callable[[str, str, str, float], AbstractContextManager[dict[str, object]]]


class _Order(Shape, frozen=True):
    """A call, as it goes to the replica that has the device's line."""

    device: DeviceMark
    #: The key that registered the node. A line with another does not serve it.
    device_key_id: str
    path: str
    arguments: Arguments
    caller: frames.Caller
    deadline: float


class Line(Protocol):
    """The socket of a device whose hello was accepted."""

    seen_at: float
    #: By call id. Each fires with the result, or fails with `Disconnected`.
    waiting: dict[str, Deferred[frames.Result]]

    def serves(self, device: DeviceMark, key_id: str) -> bool: ...
    def when_writable(self) -> Deferred[object] | None: ...
    def send(self, frame: bytes) -> None: ...
    def close(self) -> None: ...


class Hub:
    def __init__(
        self, clock: Any, replicas: Replicas, in_flight: InFlight, uploads: UploadGrants, call_seconds: float
    ) -> None:
        self.lines: dict[str, Line] = {}
        #: The devices that have a line to another replica.
        self.elsewhere: set[str] = set()
        #: A line knows better.
        self.last_seen: dict[str, float] = {}
        #: The root node of each device, connected or not.
        self.roots: dict[str, Node] = {}
        self._clock, self._uploads, self._call_seconds = clock, uploads, call_seconds
        self._replicas, self._in_flight = replicas, in_flight
        replicas.offer("device", _Order, self._send_for_replica)

    def is_connected(self, device_id: str) -> bool:
        return device_id in self.lines or device_id in self.elsewhere

    def presence(self, device_id: str) -> Presence:
        seen_at = line.seen_at if (line := self.lines.get(device_id)) else self.last_seen[device_id]
        if not self.is_connected(device_id):
            return Presence("offline", timestamp(seen_at))
        stale = self._clock.seconds() - seen_at > STALE_SECONDS
        return Presence("stale" if stale else "online", timestamp(seen_at))

    async def call(self, node: Node, path: str, arguments: Arguments, caller: Key) -> Raw:
        """Have the device run `path`. Raises `NotDispatched`; after any other error it may have run."""
        assert node.device
        who, deadline = frames.Caller(caller.id, caller.owner), self._clock.seconds() + self._call_seconds
        order = _Order(node.device, node.registered_by, path, arguments, who, deadline)
        cluster = self._replicas.cluster
        if node.device.id not in self.lines:
            try:
                owner = await cluster.owner(NAME_PREFIX + node.device.id)
            except StorageFailure as failure:
                raise NotDispatched(str(failure)) from None
            if owner and owner != cluster.id:
                seconds = deadline + RELAY_SECONDS - self._clock.seconds()
                return await self._replicas.ask(owner, "device", Raw(_encoded(order)), seconds)
        return await self._send(order)

    async def _send_for_replica(self, order: _Order) -> Raw:
        if order.deadline <= self._clock.seconds():
            raise NotDispatched("its time ran out on the way to the device")
        with self._in_flight:
            return await self._send(order)

    async def _send(self, order: _Order) -> Raw:
        id, now, deadline = token_hex(16), self._clock.seconds(), order.deadline
        line = await self._free_line(order)
        with self._uploads(order.caller.owner, f"device:{order.device.id}", id, deadline) as upload:
            context = frames.CallContext(order.caller, id, timestamp(now), timestamp(deadline), upload)
            result = await self._exchange(
                line, frames.Call(id, order.path, order.arguments, context), deadline
            )
        if not result.ok and (error := result.error):
            raise HtbpError(error.code, error.message, retryable=error.retryable)
        return result.value or frames.NULL

    async def _free_line(self, order: _Order) -> Line:
        line = self.lines.get(order.device.id)
        if line and (writable := line.when_writable()):
            try:
                await writable.addTimeout(self._call_seconds / 2, self._clock)
            except TimeoutError:
                raise NotDispatched("the device is still receiving earlier calls") from None
            line = self.lines.get(order.device.id)
        if line is None or not line.serves(order.device, order.device_key_id):
            raise NotDispatched("the device is offline")
        if len(line.waiting) >= MAX_CALLS_IN_FLIGHT:
            raise NotDispatched(f"the device has {MAX_CALLS_IN_FLIGHT} calls in flight")
        return line

    async def _exchange(self, line: Line, call: frames.Call, deadline: float) -> frames.Result:
        frame = _encoded(call)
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


def _encoded(call: object) -> bytes:
    if len(encoded := json.encode(call)) > frames.MAX_FRAME_BYTES:
        raise HtbpError("rate_limited", f"A call to a device has at most {frames.MAX_FRAME_BYTES >> 20} MiB")
    return encoded
