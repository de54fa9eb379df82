"""Time limits that nearly always get lifted. One timer for all costs less than one for each."""

import operator
from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any, TypeVar

from twisted.logger import Logger

Key = TypeVar("Key")

log = Logger()


class Deadlines(dict[Key, float]):
    """When each key is due. `pop` lifts its limit, and `on_late` gets it otherwise.

    Finding those that are due reads them all, so that happens at most once in `grain` seconds.
    """

    def __init__(self, clock: Any, on_late: Callable[[Key], object], grain: float) -> None:
        self._clock, self._on_late, self._grain = clock, on_late, grain
        self._timer: Any = None
        self._next_look, self._last_look = inf, -inf

    def allow(self, key: Key, seconds: float) -> None:
        self[key] = due = self._clock.seconds() + seconds
        if due < self._next_look:
            self._look_at(due)

    def _look_at(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        now, self._next_look = self._clock.seconds(), due
        rest = min(self._last_look - now, 0) + self._grain  # The clock may have been set back.
        self._timer = self._clock.callLater(max(due - now, rest, 0), self._look)

    def _look(self) -> None:
        self._timer, self._next_look, self._last_look = None, inf, (now := self._clock.seconds())
        for key in [key for key, due in self.items() if due <= now]:
            if self.get(key, inf) <= now:  # An earlier one may have lifted it.
                del self[key]
                with log.failuresHandled("Enforcing a time limit failed"):
                    self._on_late(key)
        if self:
            self._look_at(min(self.values()))


@cache
def deadlines_of(clock: Any) -> Deadlines[Callable[[], object]]:
    """Each key is what to call when its time is up."""
    return Deadlines(clock, operator.call, 0.05)
