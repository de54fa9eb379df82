"""Encoded answers that stay true until the tree changes."""

from collections.abc import Hashable

from xwbridge.access.keys import Key
from xwbridge.tree.registry import Registry

MAX_BYTES = 24 << 20
_OVERHEAD_BYTES = 1024


class Answers:
    """Kept for each set of scopes, so no key gets another's view. Any change in the tree drops them all."""

    def __init__(self, registry: Registry) -> None:
        self._kept: dict[Hashable, bytes] = {}
        self._size = 0
        registry.watch(self._clear)

    def get(self, key: Key, question: Hashable) -> bytes | None:
        return self._kept.get((key.scopes, question))

    def keep(self, key: Key, question: Hashable, answer: bytes) -> bytes:
        """Wait for nothing between reading the tree and calling this. Returns `answer`."""
        if (key.scopes, question) not in self._kept and len(answer) + _OVERHEAD_BYTES <= MAX_BYTES:
            self._size += len(answer) + _OVERHEAD_BYTES
            while self._size > MAX_BYTES:
                self._size -= len(self._kept.pop(next(iter(self._kept)))) + _OVERHEAD_BYTES
            self._kept[key.scopes, question] = answer
        return answer

    def _clear(self, path: str) -> None:
        self._kept.clear()
        self._size = 0
