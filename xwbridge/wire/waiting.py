"""Ways to wait that a bare Deferred gets wrong."""

from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.logger import Logger
from twisted.python.failure import Failure

T = TypeVar("T")

log = Logger()


class Latch(Generic[T]):
    """Something that happens once, for any number of waiters.

    Each waiter gets a Deferred of its own, so one's timeout does not cancel the others.
    """

    __slots__ = ("_listeners", "fired", "value")

    value: T

    def __init__(self) -> None:
        self.fired = False
        self._listeners: dict[Callable[[T], object], None] = {}

    def fire(self, value: T) -> None:
        """Only the first call counts."""
        if not self.fired:
            self.fired, self.value = True, value
            for listener in tuple(self._listeners):
                if listener in self._listeners:  # An earlier one may have called it off.
                    del self._listeners[listener]
                    listener(value)

    def listen(self, listener: Callable[[T], object]) -> None:
        if self.fired:
            listener(self.value)
        else:
            self._listeners[listener] = None

    def ignore(self, listener: Callable[[T], object]) -> None:
        self._listeners.pop(listener, None)

    def wait(self) -> Deferred[T]:
        """A `Failure` as the value fails the waiter. That is why `succeed` would not do here."""
        waiter: Deferred[T] = Deferred(lambda cancelled: self.ignore(cancelled.callback))
        self.listen(waiter.callback)
        return waiter


def spawn(work: Coroutine[Any, Any, object]) -> Deferred[Any]:
    """Run `work` with nobody awaiting it. A failure is logged; cancelling it is not one."""
    return Deferred.fromCoroutine(work).addErrback(_log_failure)


def _log_failure(failure: Failure) -> None:
    if not failure.check(CancelledError):
        log.failure("Background work failed", failure)
