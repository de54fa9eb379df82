"""The beat on which merged text is released, and busy upstreams are read just before."""

from collections.abc import Callable
from functools import cache
from typing import Any

from twisted.logger import Logger

from xwbridge.wire.internals.sockets import soon_on

#: It leaves room, within the 50 ms for which text may be merged, for the read and the commit.
BEAT_SECONDS = 0.045

Action = Callable[[], object]

log = Logger()


class _Due(dict[Action, None]):
    def run(self) -> None:
        actions = tuple(self)
        self.clear()
        for action in actions:
            try:
                action()
            except Exception:
                log.failure("A stream's work on the beat failed")


class Beat:
    """One timer for all streams, so that they also share one wake-up and one commit."""

    def __init__(self, clock: Any) -> None:
        #: Whoever waits for a turn's first text. Meanwhile no upstream is left unread for a whole beat.
        self.impatient: set[object] = set()
        self._clock, self._soon = clock, soon_on(clock)
        self._reads, self._releases = _Due(), _Due()
        self._is_set = False

    def read(self, resume: Action) -> None:
        self._reads[resume] = None
        self._set()

    def release(self, flush: Action) -> None:
        self._releases[flush] = None
        self._set()

    def release_at_once(self, flush: Action) -> None:
        """As soon as the input that has already arrived is dealt with."""
        self._soon(flush)

    def _set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._clock.callLater(BEAT_SECONDS, self._strike)

    def _strike(self) -> None:
        self._is_set = False
        if self._reads:
            self._reads.run()
            self._clock.callLater(0, self._releases.run)  # The reactor polls once in between.
        else:
            self._releases.run()


beat_of = cache(Beat)
