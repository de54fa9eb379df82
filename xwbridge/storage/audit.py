"""Writes the audit trail in batches, reads it newest first, and forgets its oldest entries."""

from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from random import getrandbits
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, select
from twisted.application.internet import TimerService
from twisted.application.service import MultiService
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from xwbridge.observe import audit
from xwbridge.observe.audit import Entry
from xwbridge.storage import bulk
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.schema.audit import audit as table
from xwbridge.wire import json
from xwbridge.wire.lock import Lock
from xwbridge.wire.waiting import spawn

FLUSH_SECONDS = 1
SWEEP_SECONDS = 600
KEPT_SECONDS = 90 * 86400
#: Of changes, and as many again of other entries.
KEPT_ENTRIES = 1_000_000
#: How many entries one page may look through for those that match.
MAX_SCANNED = 20_000
_ROW_ENTRIES = 500
_ROWS_PER_STEP = 100
_RANDOM_BITS = 20

log = Logger()


class Position(NamedTuple):
    """Just before an entry, which is named by its row's key and its index there."""

    key: int
    entry: int


class _Batch(NamedTuple):
    key: int
    entries: list[Entry]


def position_at(seconds: float) -> Position:
    """What comes before this was written before that time."""
    return Position(int(seconds * 1000) << _RANDOM_BITS, 0)


class AuditTrail(MultiService):
    """Stop it after everything that serves requests."""

    def __init__(self, clock: Any, database: Database, kept_entries: int = KEPT_ENTRIES) -> None:
        super().__init__()
        self._clock, self._database, self._kept_entries = clock, database, kept_entries
        self._unwritten: list[_Batch] = []
        self._last_key = 0
        self._writing = Lock()
        for seconds, step in ((FLUSH_SECONDS, self._try_flush), (SWEEP_SECONDS, self.sweep)):
            timer = TimerService(seconds, lambda step=step: spawn(step()))
            timer.clock = clock
            self.addService(timer)

    def stopService(self) -> Deferred[None]:
        return Deferred.fromCoroutine(self._finish())

    @property
    def backlog(self) -> int:
        return audit.backlog() + sum(len(batch.entries) for batch in self._unwritten)

    async def flush(self) -> None:
        """Write all that has ended by now. After a `StorageFailure` it is kept for the next try."""
        async with self._writing:
            await self._write()
            self._unwritten = self._batches(audit.take())
            await self._write()

    async def page(
        self,
        before: Position | None,
        since: Position,
        wanted: Callable[[Entry], bool],
        size: int,
        *,
        changes: bool,
    ) -> tuple[list[Entry], Position | None]:
        """Up to `size` entries, and where to go on if there may be more. `wanted` runs on a thread."""
        await self._try_flush()
        return await self._database.read(_page_txn, before, since, wanted, size, changes)

    async def sweep(self) -> None:
        oldest = position_at(self._clock.seconds() - KEPT_SECONDS).key
        with suppress(StorageFailure):  # It has been logged, and the next sweep does the rest.
            for changes in (False, True):
                surplus = await self._database.read(_newest_surplus_txn, changes, self._kept_entries)
                while await self._database.write(_delete_some_txn, changes, max(oldest, surplus)):
                    pass

    async def _try_flush(self) -> None:
        with suppress(StorageFailure):
            await self.flush()

    async def _finish(self) -> None:
        await super().stopService()
        await self._try_flush()
        audit.end_all()
        await self._try_flush()
        left = [entry for batch in self._unwritten for entry in batch.entries] + audit.take()
        for entry in left:
            if entry.change:
                log.error("This change is missing from the audit trail: {entry}", entry=entry)
        if left:
            log.error("{count} audit entries could not be stored", count=len(left))

    async def _write(self) -> None:
        if self._unwritten:
            await self._database.write(_write_txn, self._unwritten)
            self._unwritten = []

    def _batches(self, entries: list[Entry]) -> list[_Batch]:
        batches = []
        for _, alike in groupby(entries, attrgetter("change")):
            run = list(alike)
            for start in range(0, len(run), _ROW_ENTRIES):
                stamp = position_at(self._clock.seconds()).key | getrandbits(_RANDOM_BITS)
                self._last_key = max(stamp, self._last_key + 1)
                batches.append(_Batch(self._last_key, run[start : start + _ROW_ENTRIES]))
        return batches


def _write_txn(connection: Connection, batches: list[_Batch]) -> None:
    rows = [(key, entries[0].change, len(entries), json.encode(entries)) for key, entries in batches]
    # A commit that seemed to fail may have gone through, and then its rows come again.
    bulk.insert(connection, table, rows, replace=True)


def _page_txn(
    connection: Connection,
    before: Position | None,
    since: Position,
    wanted: Callable[[Entry], bool],
    size: int,
    changes: bool,
) -> tuple[list[Entry], Position | None]:
    query = select(table.c.key, table.c.body).where(table.c.key >= since.key).order_by(table.c.key.desc())
    query = (query.where(table.c.changes) if changes else query).limit(_ROWS_PER_STEP)
    found: list[Entry] = []
    scanned = 0
    while rows := connection.execute(
        query.where(table.c.key < before.key + bool(before.entry)) if before else query
    ).all():
        for key, body in rows:
            entries = json.decode(body, list[Entry])[: before.entry if before and key == before.key else None]
            for index in reversed(range(len(entries))):
                if wanted(entries[index]):
                    if len(found) == size:
                        return found, Position(key, index + 1)
                    found.append(entries[index])
            before, scanned = Position(key, 0), scanned + len(entries)
            if scanned >= MAX_SCANNED:
                return found, before
    return found, None


def _newest_surplus_txn(connection: Connection, changes: bool, kept: int) -> int:
    """The key of the newest row that has `kept` entries after it, or 0."""
    if (connection.scalar(select(func.sum(table.c.size)).where(table.c.changes == changes)) or 0) <= kept:
        return 0
    newer = func.sum(table.c.size).over(order_by=table.c.key.desc()) - table.c.size
    rows = select(table.c.key, newer.label("newer")).where(table.c.changes == changes).subquery()
    return connection.scalar(select(func.max(rows.c.key)).where(rows.c.newer >= kept)) or 0


def _delete_some_txn(connection: Connection, changes: bool, through: int) -> bool:
    """True while there is more. Small steps keep the one writer free for running turns."""
    old = select(table.c.key).where(table.c.changes == changes, table.c.key <= through).limit(_ROWS_PER_STEP)
    return bool(connection.execute(delete(table).where(table.c.key.in_(old))).rowcount)
