"""Requests for one session take effect in the order in which they came, however long each is to read."""

from collections import deque
from typing import Any

from msgspec import Struct
from twisted.internet.defer import Deferred

from xwbridge.agents.names import Name


class Order:
    """A lock for each name, which costs no Deferred while nobody waits."""

    def __init__(self, clock: Any) -> None:
        self._clock = clock
        self._lines: dict[Name, deque[Deferred[None]]] = {}

    async def place(self, name: Name) -> "Place":
        """Use it in a `with` at once."""
        if (line := self._lines.get(name)) is None:
            self._lines[name] = deque()
        else:
            line.append(waiter := Deferred[None](line.remove))
            await waiter
        return Place(self, name)

    def move_up(self, name: Name) -> None:
        """The next one enters only after the caller has gone on to its next wait."""
        if self._lines[name]:
            self._clock.callLater(0, self._admit_next, name)
        else:
            del self._lines[name]

    def _admit_next(self, name: Name) -> None:
        if line := self._lines[name]:
            line.popleft().callback(None)
        else:  # They were cancelled meanwhile.
            del self._lines[name]


class Place(Struct):
    """The front of one session's line, until its `with` ends at the latest."""

    order: Order
    name: Name
    is_held: bool = True

    def leave(self) -> None:
        if self.is_held:
            self.is_held = False
            self.order.move_up(self.name)

    def __enter__(self) -> "Place":
        return self

    def __exit__(self, *error: object) -> None:
        self.leave()
