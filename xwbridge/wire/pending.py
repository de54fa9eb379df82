"""Requests that went out on one connection, and wait for their answers."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from twisted.internet.defer import CancelledError, Deferred

from xwbridge.wire.channel import Disconnected
from xwbridge.wire.deadlines import deadlines_of

Id = TypeVar("Id")
Answer = TypeVar("Answer")


class NoAnswer(Exception):
    """A request was sent, and its time ran out."""


class Pending(Generic[Id, Answer]):
    def __init__(self, clock: Any) -> None:
        self._deadlines = deadlines_of(clock)
        self._waiting: dict[Id, tuple[Deferred[Answer], Callable[[], None]]] = {}

    def expect(self, request_id: Id, method: str, timeout: float | None) -> Deferred[Answer]:
        """Fails with `Disconnected` or `NoAnswer`. Cancelling only stops the wait."""
        waiter: Deferred[Answer] = Deferred(lambda _: self._fail(request_id, CancelledError()))
        give_up = partial(self._give_up, request_id, method, timeout)
        self._waiting[request_id] = waiter, give_up
        if timeout is not None:
            self._deadlines.allow(give_up, timeout)
        return waiter

    def take(self, request_id: Id) -> Deferred[Answer] | None:
        """Who waits for that answer, if anybody still does."""
        if not (waiting := self._waiting.pop(request_id, None)):
            return None
        self._deadlines.pop(waiting[1], None)
        return waiting[0]

    def fail_all(self, reason: str) -> None:
        for request_id in list(self._waiting):
            self._fail(request_id, Disconnected(reason))

    def _give_up(self, request_id: Id, method: str, timeout: float | None) -> None:
        self._fail(request_id, NoAnswer(f"no answer to {method} within {timeout:g} s"))

    def _fail(self, request_id: Id, error: Exception) -> None:
        if waiter := self.take(request_id):
            waiter.errback(error)
