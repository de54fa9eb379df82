"""Shares of the daemon's memory, so that no one owner can take it all."""


class Exhausted(Exception):
    """Nothing was taken. The text names the limit."""


class Ration:
    """Each owner may hold `count` things, of `size` bytes together. All owners may hold twice as much."""

    def __init__(self, things: str, count: int, size: int) -> None:
        self._things, self._most_count, self._most_size = things, count, size
        self._held: dict[str, tuple[int, int]] = {}
        self.count = self._size = 0

    def take(self, owner: str, size: int, count: int = 1) -> None:
        own_count, own_size = self._held.get(owner, (0, 0))
        if own_count + count > self._most_count or own_size + size > self._most_size:
            raise self._exhausted("One owner's keys", 1)
        if self.count + count > 2 * self._most_count or self._size + size > 2 * self._most_size:
            raise self._exhausted("All clients together", 2)
        self._held[owner] = own_count + count, own_size + size
        self.count += count
        self._size += size

    def give_back(self, owner: str, size: int) -> None:
        """One thing, with all the bytes that were taken for it."""
        own_count, own_size = self._held.pop(owner)
        if own_count > 1:
            self._held[owner] = own_count - 1, own_size - size
        self.count -= 1
        self._size -= size

    def _exhausted(self, who: str, shares: int) -> Exhausted:
        count, mib = shares * self._most_count, shares * self._most_size >> 20
        return Exhausted(
            f"{who} may have {count} {self._things} at once, of {mib} MiB in all; try again later"
        )
