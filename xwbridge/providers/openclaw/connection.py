"""One socket to the gateway.

Its frames are not JSON-RPC: a `req` is answered by a `res` with the same id, and an `event` comes
unasked. An `agent` request is answered twice: `accepted`, and later the outcome.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec import Raw
from twisted.internet.defer import Deferred, fail
from twisted.logger import Logger

from xwbridge.providers.openclaw.shapes import Challenge, Fault, Frame, Hello, RunStatus
from xwbridge.wire import json
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.jsonrpc import INTERNAL_ERROR, RpcError
from xwbridge.wire.pending import Pending
from xwbridge.wire.spliced import Spliced
from xwbridge.wire.waiting import Latch

T = TypeVar("T")
Listener = Callable[[str, Raw], object]

#: A gateway that has just started takes some 20 s over its first listing.
CALL_SECONDS = 60
MISSED_TICKS = 2.5
#: The waits before a request that the gateway was too busy to start is sent again.
BUSY_SECONDS = (0.1, 0.3, 1, 2, 4, 8, 15)

log = Logger()
_read_frame = json.decoder(Frame)


class Refused(RpcError):
    """The gateway's own error."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(INTERNAL_ERROR, fault.message)
        self.kind = fault.code
        self.details: dict[str, Any] = fault.details if isinstance(fault.details, dict) else {}


class Connection:
    def __init__(self, clock: Any, channel: Channel, listener: Listener) -> None:
        self.closed = channel.closed
        self.challenge: Latch[Challenge] = Latch()
        self.hello = Hello()
        self._clock, self._channel, self._listener = clock, channel, listener
        self._pending: Pending[str, Frame] = Pending(clock)
        self._answered_twice: set[str] = set()
        #: The requests that have had no answer yet, each with the waits that it has left.
        self._unanswered: dict[str, tuple[Spliced, Iterator[float]]] = {}
        self._last_id = 0
        self._heard_at = self._challenged_at = clock.seconds()
        #: When the gateway's process began, in milliseconds by its clock.
        self._started_at = 0.0
        channel.receiver = self._receive
        channel.closed.listen(self._pending.fail_all)

    def established(self, hello: Hello) -> None:
        self.hello = hello
        # The uptime is as of the welcome, which a gateway that is starting sends seconds after its challenge.
        welcomed_at = self.opened_at + (self._heard_at - self._challenged_at) * 1000
        self._started_at = welcomed_at - hello.snapshot.uptime_ms
        self._check_liveness()
        self.closed.listen(lambda _: self._next_check.active() and self._next_check.cancel())

    @property
    def opened_at(self) -> int:
        """In milliseconds, by the gateway's clock."""
        return self.challenge.value.ts

    def has_restarted_since(self, moment: float) -> bool:
        return self._started_at > moment

    def has_scope(self, scope: str) -> bool:
        return not {scope, "operator.admin"}.isdisjoint(self.hello.auth.scopes)

    def call(
        self, method: str, params: object, shape: type[T], timeout: float | None = CALL_SECONDS
    ) -> Deferred[T]:
        """Fails with `Refused`, `Disconnected` or `NoAnswer`. Of two answers, it gives the second."""
        if self.closed.fired:
            return fail(Disconnected(self.closed.value))
        self._last_id += 1
        name = str(self._last_id)
        message = Spliced({"type": "req", "id": name, "method": method, "params": params})
        # The gateway would close the socket, which every other session is using too.
        if message.size > (limit := self.hello.policy.max_payload):
            reason = f"the request, attachments included, is over the gateway's limit of {limit >> 20} MiB"
            return fail(Refused(Fault("INVALID_REQUEST", reason)))
        response = self._pending.expect(name, method, timeout).addBoth(self._forget, name)
        if method == "agent":
            self._answered_twice.add(name)
        if method != "connect":  # After refusing that, the gateway hangs up.
            self._unanswered[name] = message, iter(BUSY_SECONDS)
        message.send_to(self._channel)
        return response.addCallback(_payload_of, shape)

    def _receive(self, message: bytes) -> None:
        self._heard_at = self._clock.seconds()
        try:
            frame = _read_frame(message)
            if frame.id is not None:
                self._on_response(frame.id, frame)
            elif frame.event == "connect.challenge":
                self._challenged_at = self._heard_at
                self.challenge.fire(json.decode(frame.payload, Challenge))
            else:
                self._listener(frame.event, frame.payload)
        except (json.Malformed, json.Mismatch) as error:
            log.warn("Skipped a frame from the gateway: {error}", error=error)

    def _on_response(self, name: str, frame: Frame) -> None:
        busy = frame.error and frame.error.code == "UNAVAILABLE" and frame.error.retryable
        if busy and name in self._unanswered and (delay := next(self._unanswered[name][1], None)):
            self._clock.callLater(delay, self._repeat, name)
            return
        self._unanswered.pop(name, None)
        if name in self._answered_twice and frame.ok:
            self._answered_twice.remove(name)
            if json.decode(frame.payload, RunStatus).status == "accepted":
                return
        if waiter := self._pending.take(name):
            waiter.callback(frame)

    def _repeat(self, name: str) -> None:
        if name in self._unanswered:
            self._unanswered[name][0].send_to(self._channel)

    def _forget(self, outcome: Any, name: str) -> Any:
        self._unanswered.pop(name, None)
        self._answered_twice.discard(name)
        return outcome

    def _check_liveness(self) -> None:
        allowed = MISSED_TICKS * self.hello.policy.tick_interval_ms / 1000
        if (left := self._heard_at + allowed - self._clock.seconds()) > 0:
            self._next_check = self._clock.callLater(left, self._check_liveness)
        else:
            self._channel.close()
            self.closed.fire(f"it has been silent for {allowed:g} s")


def _payload_of(response: Frame, shape: type[T]) -> T:
    if not response.ok:
        raise Refused(response.error or Fault())
    try:
        return json.decode(response.payload, shape)
    except ValueError as mismatch:
        raise Refused(Fault("UNEXPECTED_ANSWER", f"unexpected answer: {mismatch}")) from None
