"""Counts the calls in flight: to bound them, and to let them finish when the daemon stops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from twisted.application.service import IService, MultiService
from twisted.internet.defer import Deferred, TimeoutError
from twisted.internet.task import deferLater
from twisted.logger import Logger

from xwbridge.tree.errors import HtbpError, NotDispatched
from xwbridge.wire.rations import Exhausted, Ration
from xwbridge.wire.waiting import Latch

FLUSH_SECONDS = 0.1
#: For each owner: calls in flight, and the size of their requests.
MAX_CALLS, MAX_CALLS_BYTES = 2048, 256 << 20

log = Logger()


class InFlight:
    """Every call runs inside `with` this."""

    def __init__(self) -> None:
        self.count = 0
        self._done: Latch[None] | None = None
        self._ration = Ration("calls in flight", MAX_CALLS, MAX_CALLS_BYTES)

    @contextmanager
    def rationed(self, owner: str, size: int) -> Iterator[None]:
        """For a call that comes from a client, and not from a replica that has counted it."""
        try:
            self._ration.take(owner, size)
        except Exhausted as error:
            raise HtbpError("rate_limited", str(error), retryable=True) from None
        try:
            with self:
                yield
        finally:
            self._ration.give_back(owner, size)

    def __enter__(self) -> None:
        if self._done:
            raise NotDispatched("the bridge is restarting")
        self.count += 1

    def __exit__(self, *error: object) -> None:
        self.count -= 1
        if self._done and not self.count:
            self._done.fire(None)

    def close(self) -> Latch[None]:
        """Refuse new calls. Fires when the last that is running now has ended."""
        self._done = Latch()
        return self._done


class Drain(MultiService):
    """Holds the service of the turns, which may call tools until they end. Both get the same `seconds`."""

    def __init__(self, clock: Any, calls: InFlight, seconds: Callable[[], float], turns: IService) -> None:
        super().__init__()
        self._clock, self._calls, self._seconds = clock, calls, seconds
        self.addService(turns)

    def stopService(self) -> Deferred[None]:
        return Deferred.fromCoroutine(self._drain(self._clock.seconds() + self._seconds()))

    async def _drain(self, deadline: float) -> None:
        await super().stopService()
        done, left = self._calls.close(), max(0, deadline - self._clock.seconds())
        if self._calls.count:
            log.info("Waiting up to {left:.0f} s for {count} calls", left=left, count=self._calls.count)
            with suppress(TimeoutError):
                await done.wait().addTimeout(left, self._clock)
            await deferLater(self._clock, FLUSH_SECONDS)  # For the last answers to reach their sockets.
