"""Bounds what connections hold in memory: input that is still arriving, and output that is still unread.

They are weighed now and then, and not counted byte by byte. So nothing has to be given back, and a
small request costs nothing.
"""

from collections import Counter
from typing import Protocol
from weakref import WeakKeyDictionary

#: All owners together may hold twice as much.
MAX_BYTES_OF_OWNER = 256 << 20
WEIGH_EVERY_BYTES = 16 << 20


class Holder(Protocol):
    @property
    def held_bytes(self) -> int: ...

    def shed(self, reason: str) -> None:
        """Close, and tell the client why if that is still possible."""


class Scales:
    def __init__(self) -> None:
        self._owners: WeakKeyDictionary[Holder, str] = WeakKeyDictionary()
        self._unweighed = 0

    def note(self, holder: Holder, owner: str, size: int) -> None:
        """`holder` has taken on `size` more bytes. It may be shed before this returns."""
        self._owners[holder] = owner
        self._unweighed += size
        if self._unweighed >= WEIGH_EVERY_BYTES:
            self._unweighed = 0
            self._weigh()

    def _weigh(self) -> None:
        """The lightest are kept, for as long as they fit."""
        loads = [(holder.held_bytes, holder, owner) for holder, owner in self._owners.items()]
        kept, total = Counter[str](), 0
        for size, holder, owner in sorted(loads, key=lambda load: load[0]):
            if not size:
                self._owners.pop(holder, None)
            elif kept[owner] + size > MAX_BYTES_OF_OWNER:
                self._shed(holder, "One owner's connections", MAX_BYTES_OF_OWNER)
            elif total + size > 2 * MAX_BYTES_OF_OWNER:
                self._shed(holder, "All connections together", 2 * MAX_BYTES_OF_OWNER)
            else:
                kept[owner] += size
                total += size

    def _shed(self, holder: Holder, who: str, limit: int) -> None:
        self._owners.pop(holder, None)
        holder.shed(f"{who} may hold {limit >> 20} MiB of unfinished input and unread output")
