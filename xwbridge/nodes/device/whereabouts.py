"""Keeps the hub's knowledge of devices in step with the database, and so with other replicas.

The replica that a device last connected to owns its name. Any other that still has a line to it hangs up.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, select
from twisted.internet.task import deferLater

from xwbridge.nodes.device.hub import NAME_PREFIX, Hub, Line
from xwbridge.storage import bulk
from xwbridge.storage.cluster import Cluster
from xwbridge.storage.cluster.claims import owners_txn
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.schema.devices import sightings
from xwbridge.wire.lock import Lock
from xwbridge.wire.waiting import spawn

#: A crowd of devices that connect at once shares each survey.
PAUSE_SECONDS = 0.2
#: A sighting outlasts its device's nodes by this long: they may be about to be written.
LINGER_SECONDS = 30

_TOPIC = "devices"


class Whereabouts:
    """Make it before the reactor runs. `on_change` hears the path of a device that came or went elsewhere."""

    def __init__(
        self, clock: Any, database: Database, cluster: Cluster, hub: Hub, on_change: Callable[[str], None]
    ) -> None:
        self._clock, self._database, self._cluster = clock, database, cluster
        self._hub, self._on_change = hub, on_change
        self._saved: dict[str, float] = {}
        self._ours: set[str] = set()
        self._learn(*database.at_start(_survey_txn))
        self._arriving, self._reading = Counter[str](), Lock()
        self._is_due = self._is_surveying = self._is_running = False
        cluster.subscribe(_TOPIC, self.survey_soon)
        cluster.on_replica_lost(self.survey_soon)

    def start(self) -> None:
        self._is_running = True
        self.survey_soon()

    def stop(self) -> None:
        self._is_running = False

    async def seize(self, device_id: str) -> None:
        """Attach the device's line before awaiting anything else. Raises `StorageFailure`."""
        self._arriving[device_id] += 1
        try:
            await self._cluster.seize(NAME_PREFIX + device_id)
        finally:
            self._arriving -= Counter([device_id])
            self._cluster.announce(_TOPIC)

    def survey_soon(self) -> None:
        self._is_due = self._cluster.shared
        if self._is_due and self._is_running and not self._is_surveying:
            spawn(self._keep_surveying())

    async def save(self) -> None:
        """Raises `StorageFailure`."""
        hub, recently = self._hub, self._clock.seconds() - LINGER_SECONDS
        seen = {id: at for id, at in hub.last_seen.items() if id in hub.roots or at > recently}
        hub.last_seen = dict(seen)
        if seen != self._saved:
            await self._database.write(_save_txn, self._saved, seen)
            self._saved = seen
            self._cluster.announce(_TOPIC)

    async def survey(self) -> None:
        """Raises `StorageFailure`."""
        async with self._reading:  # Or an older reading could be applied after a newer one.
            lines = dict(self._hub.lines)  # A later line may be missing from what is read.
            owned_before = self._ours
            self._learn(*await self._database.read(_survey_txn))
            self._let_go(lines, owned_before)
        await self.save()

    def _let_go(self, lines: dict[str, Line], owned_before: set[str]) -> None:
        """Of each line that we do not own, and each name for which we have no line."""
        for id in lines.keys() - self._ours:
            lines[id].close()
        for id in self._ours - self._hub.lines.keys() - self._arriving.keys():
            self._cluster.release(NAME_PREFIX + id)
            self.survey_soon()  # To see the release committed, and tell the others.
        if owned_before - self._ours:
            self._cluster.announce(_TOPIC)

    def _learn(self, stored: dict[str, float], owners: dict[str, str]) -> None:
        self._ours = {id for id, replica in owners.items() if replica == self._cluster.id}
        hub, elsewhere = self._hub, owners.keys() - self._ours
        newer = {id: at for id, at in stored.items() if at > hub.last_seen.get(id, 0)}
        changed = newer.keys() | (elsewhere ^ hub.elsewhere)
        hub.last_seen |= newer
        hub.elsewhere, self._saved = elsewhere, stored
        for id in changed & hub.roots.keys():
            self._on_change(hub.roots[id].path)

    async def _keep_surveying(self) -> None:
        self._is_surveying = True
        try:
            while self._is_due and self._is_running:
                self._is_due = False
                try:
                    await self.survey()
                except StorageFailure:  # It has been logged.
                    self._is_due = True
                await deferLater(self._clock, PAUSE_SECONDS)
        finally:
            self._is_surveying = False


def _load_txn(connection: Connection) -> dict[str, float]:
    return {row.device_id: row.seen_at for row in connection.execute(select(sightings))}


def _survey_txn(connection: Connection) -> tuple[dict[str, float], dict[str, str]]:
    """By device, when it was last seen, and the replica that has its line."""
    owners = owners_txn(connection, NAME_PREFIX)
    return _load_txn(connection), {name.removeprefix(NAME_PREFIX): owner for name, owner in owners.items()}


def _save_txn(connection: Connection, before: dict[str, float], seen: dict[str, float]) -> None:
    """Never undoes a later sighting by another replica."""
    stored = _load_txn(connection)
    newer = [(id, at) for id, at in seen.items() if at > stored.get(id, 0)]
    bulk.insert(connection, sightings, newer, replace=True)
    for id in before.keys() - seen.keys():
        if stored.get(id) == before[id]:
            connection.execute(sightings.delete().where(sightings.c.device_id == id))
