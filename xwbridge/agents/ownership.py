"""What keeps replicas off each other's sessions."""

import hashlib
from itertools import count
from typing import Any

from xwbridge.storage.cluster import Cluster
from xwbridge.storage.database import StorageFailure
from xwbridge.wire import json

_SLOT_BITS = _COUNTER_BITS = 10


class Elsewhere(Exception):
    """Another replica owns it, and nothing has been done here."""

    def __init__(self, replica: str) -> None:
        super().__init__(replica)
        self.replica = replica


async def claim(cluster: Cluster, kind: str, *name: str) -> None:
    if cluster.shared and (replica := await cluster.claim(_lease(kind, name))) != cluster.id:
        raise Elsewhere(replica)


def release(cluster: Cluster, kind: str, *name: str) -> None:
    cluster.release(_lease(kind, name))


def _lease(kind: str, name: tuple[str, ...]) -> str:
    return f"{kind}/{hashlib.sha256(json.encode(name)).hexdigest()[:32]}"


class Numbers:
    """Session keys. They rise with time, so new rows go at the end of each table.

    Each holds a millisecond, a slot that no other live replica has, and a counter.
    """

    def __init__(self, clock: Any, cluster: Cluster) -> None:
        self._clock, self._cluster = clock, cluster
        self._slot: int | None = None
        self._last = 0

    async def prepare(self) -> None:
        for slot in count():
            if self._slot is not None:
                return
            if slot >> _SLOT_BITS:
                raise StorageFailure(f"a cluster holds at most {slot} replicas")
            if await self._cluster.claim(f"session-keys/{slot}") == self._cluster.id:
                self._slot = slot

    def take(self) -> int:
        assert self._slot is not None
        self._last = max(int(self._clock.seconds() * 1000) << _COUNTER_BITS, self._last + 1)
        return self._last << _SLOT_BITS | self._slot
