"""Who may keep a connection open, and for how long.

A connection either waits for a request or is seated for one that was admitted. Those that wait give
way to newcomers, so no number of silent or slow ones keeps a client out. Seats are never taken away,
so they are limited for each owner.
"""

import resource
from collections import Counter
from collections.abc import Callable
from typing import Any

from twisted.internet.interfaces import IReactorTime

from xwbridge.wire.deadlines import Deadlines

#: For a whole head to arrive, from the connect or the last response. Also the longest gap in a body.
WAIT_SECONDS = 60
#: A body may fall behind this pace by `WAIT_SECONDS`.
MIN_BYTES_PER_SECOND = 1024
#: Connections that have shown no key. Each may hold an unfinished head.
MAX_STRANGERS = 4096
_WANTED_DESCRIPTORS = 65536
#: A quarter of the descriptors, up to this many, is for files, child processes and upstreams.
_KEPT_DESCRIPTORS = 4096
_SWEEP_SECONDS = 1


class Full(Exception):
    """There is no seat. The text names the limit."""


def make_room() -> int:
    """Raise the soft limit of descriptors, often a mere 1,024. Returns how many connections fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    descriptors = max(soft, min(hard, _WANTED_DESCRIPTORS))
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, hard))
    return descriptors - min(descriptors // 4, _KEPT_DESCRIPTORS)


class Visit:
    """One connection. `on_late` is called once its deadline has passed."""

    __slots__ = ("on_late", "owner", "transport")

    def __init__(self, transport: Any, on_late: Callable[[], object] | None) -> None:
        self.transport, self.on_late = transport, on_late
        #: Whose seat it has, if any.
        self.owner: str | None = None


class Door:
    def __init__(self, clock: IReactorTime, capacity: int) -> None:
        self._clock, self._capacity = clock, capacity
        self._max_seats, self._max_seats_of_owner = capacity * 7 // 8, capacity * 3 // 4
        # These two wait, and the longest wait comes first.
        self._strangers: dict[Visit, None] = {}
        self._regulars: dict[Visit, None] = {}
        self._seats = 0
        self._seats_of: Counter[str] = Counter()
        self._deadlines = Deadlines(clock, _tell_late, _SWEEP_SECONDS)

    def enter(self, visit: Visit) -> None:
        strangers = len(self._strangers)
        if strangers >= MAX_STRANGERS or strangers + len(self._regulars) + self._seats >= self._capacity:
            # Some room is kept for strangers, since every client is one until its head arrives.
            crowded = strangers >= min(MAX_STRANGERS, self._capacity - self._max_seats)
            longest = next(iter(self._strangers if crowded else self._regulars))
            self.leave(longest)
            longest.transport.abortConnection()
        self.wait(visit, has_shown_key=False)

    def wait(self, visit: Visit, *, has_shown_key: bool, seconds: float = WAIT_SECONDS) -> None:
        self.leave(visit)
        (self._regulars if has_shown_key else self._strangers)[visit] = None
        self.allow(visit, seconds)

    def seat(self, visit: Visit, owner: str) -> None:
        """Raises `Full`. Its deadline is now for the body."""
        if self._seats_of[owner] >= self._max_seats_of_owner:
            raise Full(f"At most {self._max_seats_of_owner} open requests and sockets for each owner")
        if self._seats >= self._max_seats:
            raise Full(f"At most {self._max_seats} open requests and sockets")
        self.leave(visit)
        visit.owner = owner
        self._seats += 1
        self._seats_of[owner] += 1
        self.allow(visit)

    def leave(self, visit: Visit) -> None:
        self._deadlines.pop(visit, None)
        if (owner := visit.owner) is None:
            self._strangers.pop(visit, None)
            self._regulars.pop(visit, None)
        else:
            visit.owner = None
            self._seats -= 1
            self._seats_of[owner] -= 1
            if not self._seats_of[owner]:  # Owners come and go, as agents' keys do.
                del self._seats_of[owner]

    def allow(self, visit: Visit, seconds: float = WAIT_SECONDS) -> None:
        """Set its deadline."""
        self._deadlines.allow(visit, seconds)

    def credit(self, visit: Visit, size: int) -> None:
        """Put its deadline off by the time that these bytes of a body have earned."""
        earned = self._deadlines[visit] + size / MIN_BYTES_PER_SECOND
        self._deadlines[visit] = min(earned, self._clock.seconds() + WAIT_SECONDS)

    def lift_deadline(self, visit: Visit) -> None:
        self._deadlines.pop(visit, None)


def _tell_late(visit: Visit) -> None:
    if visit.on_late:
        visit.on_late()
