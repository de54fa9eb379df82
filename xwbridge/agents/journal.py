"""Writes sessions, turns and updates, in group commits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection, Table
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.logger import Logger
from twisted.python.failure import Failure

from xwbridge.storage import bulk
from xwbridge.storage.cluster import Cluster, Deposed
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.schema.sessions import sessions
from xwbridge.storage.workers import Batcher

#: A table and one whole row for it. The last column of each of these tables is its JSON.
Write = tuple[Table, tuple[Any, ...]]

MAX_BACKLOG_BYTES = 512 << 20
OUTAGE_SECONDS = 30
_ID = sessions.c.keys().index("id")

log = Logger()


class Journal:
    def __init__(self, clock: Any, database: Database, cluster: Cluster) -> None:
        self._clock, self._database, self._cluster = clock, database, cluster
        self._batcher: Batcher[Sequence[Write], None] = Batcher(clock, self._commit)
        self._backlog = 0

    def write(self, writes: Sequence[Write], listener: Callable[[Failure | None], object]) -> None:
        """All or none, in the order of the calls. `listener` hears once they are on disk, or why not."""
        if self._backlog > MAX_BACKLOG_BYTES:
            listener(Failure(StorageFailure("the bridge's storage cannot keep up")))
            return
        for _, row in writes:
            self._backlog += len(row[-1])
        self._batcher.add(writes, listener)

    def _commit(self, batch: list[Sequence[Write]]) -> Deferred[Any]:
        self._backlog = 0
        if self._database.shared:  # Trying again helps only with a server. A full disk stays full.
            return Deferred.fromCoroutine(self._insist(batch)).addErrback(_as_storage_failure)
        return self._database.write(_write_txn, self._cluster, batch).addErrback(_as_storage_failure)

    async def _insist(self, batch: list[Sequence[Write]]) -> None:
        """A server comes back from a restart, and the turns can wait for that."""
        deadline = self._clock.seconds() + OUTAGE_SECONDS
        while True:
            try:
                return await self._database.write(_write_txn, self._cluster, batch)
            except StorageFailure as error:
                if isinstance(error, Deposed) or self._clock.seconds() >= deadline:
                    # Cut off this long, we may have been replaced without hearing of it. The turns
                    # must be let go of before they see this failure, or they would cancel upstream.
                    self._cluster.deposed.fire(None)
                    raise
            await deferLater(self._clock, 0.25)


def _as_storage_failure(failure: Failure) -> Failure:
    """Whatever went wrong, each turn of the batch must still come to an end."""
    if failure.check(StorageFailure):
        return failure
    log.failure("A commit failed", failure)
    return Failure(StorageFailure("the bridge's storage failed; its log has the details"))


def _write_txn(connection: Connection, cluster: Cluster, batch: list[Sequence[Write]]) -> None:
    cluster.fence(connection)
    latest_states: dict[int, bulk.Row] = {}
    new_rows: dict[Table, list[bulk.Row]] = defaultdict(list)
    for writes in batch:
        for table, row in writes:
            if table is sessions:
                latest_states[row[0]] = row
            else:
                new_rows[table].append(row)
    # Closed ones go first, to free their ids.
    closed = [row for row in latest_states.values() if row[_ID] is None]
    still_open = [row for row in latest_states.values() if row[_ID] is not None]
    bulk.insert(connection, sessions, closed, replace=True)
    bulk.insert(connection, sessions, still_open, replace=("busy", "updated_at", "state"))
    for table, rows in new_rows.items():
        # A commit whose outcome was unknown is sent again.
        bulk.insert(connection, table, rows, replace=cluster.shared)
