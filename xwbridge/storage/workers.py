"""Threads for work that blocks, and a way to share one trip to them among many callers."""

from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import Thread
from typing import Any, Generic, ParamSpec, TypeVar

from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.python.failure import Failure

from xwbridge.wire.internals.sockets import soon_on

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")

#: After a batch of this many, the next starts at once. Or at half load each wait would bring the next.
FEW_ITEMS = 5
GATHER_SECONDS_PER_ITEM = 0.00025
MAX_GATHER_SECONDS = 0.004

log = Logger()


class Workers:
    """Up to `size` threads that take work in order. They start on first use, so after any fork."""

    def __init__(self, reactor: Any, name: str, size: int) -> None:
        self._reactor, self._name, self._size = reactor, name, size
        self._jobs: SimpleQueue[tuple[Deferred[Any], Callable[[], object]] | None] = SimpleQueue()
        self._threads: list[Thread] = []
        self.unfinished = 0

    def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        """Cancelling stops the wait; the work still runs."""
        self.unfinished += 1
        if len(self._threads) < min(self.unfinished, self._size):
            self._threads.append(thread := Thread(target=self._serve, name=self._name, daemon=True))
            thread.start()
        done: Deferred[T] = Deferred()
        self._jobs.put((done, lambda: work(*args, **kwargs)))
        return done

    def stop(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        while self._threads:
            self._threads.pop().join()

    def _serve(self) -> None:
        while job := self._jobs.get():
            try:
                outcome = job[1]()
            except Exception:
                outcome = Failure()
            self._reactor.callFromThread(self._finish, job[0], outcome)
            del job, outcome  # Or an idle thread would hold on to a large body.

    def _finish(self, done: Deferred[Any], outcome: object) -> None:
        self.unfinished -= 1
        done.callback(outcome)


class Batcher(Generic[Item, T]):
    """Runs one batch at a time; whatever arrives meanwhile forms the next. This is group commit.

    `run` returns one result for each item, in order, or None if there is nothing to tell.
    If it fails, so does every item of that batch. Callers bound how much they submit.
    """

    def __init__(self, clock: Any, run: Callable[[list[Item]], Deferred[Sequence[T] | None]]) -> None:
        self._clock, self._soon, self._run = clock, soon_on(clock), run
        self._items: list[Item] = []
        self._listeners: list[Callable[[T | Failure], object]] = []
        self._busy = False
        self._not_before = 0.0

    def submit(self, item: Item) -> Deferred[T]:
        waiter: Deferred[T] = Deferred()
        self.add(item, waiter.callback)
        return waiter

    def add(self, item: Item, listener: Callable[[T | Failure], object]) -> None:
        """`submit` without the cost of a Deferred. Outcomes come in the order of submission."""
        self._items.append(item)
        self._listeners.append(listener)
        if not self._busy:
            self._busy = True
            self._start_soon()

    def _start_soon(self) -> None:
        if 0 < (pause := self._not_before - self._clock.seconds()) <= MAX_GATHER_SECONDS:
            self._clock.callLater(pause, self._start)
        else:
            self._soon(self._start)

    def _start(self) -> None:
        items, listeners, self._items, self._listeners = self._items, self._listeners, [], []
        # In a crowd, a moment's wait saves many trips.
        gap = min((len(items) - FEW_ITEMS) * GATHER_SECONDS_PER_ITEM, MAX_GATHER_SECONDS)
        self._not_before = self._clock.seconds() + gap
        self._run(items).addBoth(self._finish, listeners)

    def _finish(self, outcome: Any, listeners: list[Callable[[T | Failure], object]]) -> None:
        shared = outcome is None or isinstance(outcome, Failure)
        for index, listener in enumerate(listeners):
            try:
                listener(outcome if shared else outcome[index])
            except Exception:
                log.failure("A batch's listener failed")
        self._busy = bool(self._items)
        if self._busy:
            self._start_soon()
