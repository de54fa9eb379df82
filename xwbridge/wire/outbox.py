"""Messages that leave a piece at a time, so that a long one is never copied or encoded in one go."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

PIECE_BYTES = 256 << 10


class Piece(NamedTuple):
    content: memoryview
    is_first: bool
    is_last: bool


class Outbox:
    def __init__(self) -> None:
        self.size = 0
        self._messages: deque[Iterator[Piece]] = deque()

    def add(self, parts: Iterable[bytes], size: int) -> None:
        """One message that is not empty. Each part is asked for only when its turn has come."""
        self.size += size
        self._messages.append(_pieces(parts, size))

    def take(self) -> Piece:
        piece = next(self._messages[0])
        self.size -= len(piece.content)
        if piece.is_last:
            self._messages.popleft()
        return piece


def _pieces(parts: Iterable[bytes], size: int) -> Iterator[Piece]:
    done = 0
    for part in parts:
        for start in range(0, len(part), PIECE_BYTES):
            content = memoryview(part)[start : start + PIECE_BYTES]
            yield Piece(content, not done, (done := done + len(content)) == size)
