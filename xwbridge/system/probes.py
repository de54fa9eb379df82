"""Finding out whether something works. All who ask share one probe, however long it hangs."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from sqlalchemy import select
from twisted.internet.defer import Deferred, TimeoutError, gatherResults

from xwbridge.storage.database import Database
from xwbridge.storage.schema import records
from xwbridge.wire.waiting import Latch, spawn

PROBE_SECONDS = 1

#: Fails if the back end cannot be used.
Probe = Callable[[], Awaitable[object]]


class StorageProbes:
    def __init__(self, clock: Any, probes: Mapping[str, Probe]) -> None:
        self._clock, self._probes = clock, probes
        self._running: dict[str, Latch[str]] = {}

    async def problems(self) -> dict[str, str]:
        """By back end: what is wrong with it, or nothing."""
        names = list(self._probes)  # Another back end may be activated meanwhile.
        found = await gatherResults([Deferred.fromCoroutine(self._problem(name)) for name in names])
        return dict(zip(names, found, strict=True))

    async def _problem(self, name: str) -> str:
        if name not in self._running or self._running[name].fired:
            self._running[name] = Latch()
            spawn(_run(self._probes[name], self._running[name]))
        try:
            return await self._running[name].wait().addTimeout(PROBE_SECONDS, self._clock)
        except TimeoutError:
            return f"no answer within {PROBE_SECONDS} s"


async def _run(probe: Probe, problem: Latch[str]) -> None:
    try:
        await probe()
    except Exception:
        problem.fire("the probe failed")
    problem.fire("")


def probe_database(database: Database) -> Deferred[Any]:
    return database.read(lambda connection: connection.scalar(select(records.keys.c.id).limit(1)))
