"""The platform's blob stores by id, and the bookkeeping that keeps them in step with the database.

A blob is listed as loose before it is written, and again when its row lets go of it. Only the
transaction that refers to it takes it off that list. So a crash at any point leaves neither a row
without bytes nor bytes that are never deleted.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from secrets import token_hex
from typing import Any, BinaryIO, TypeVar

from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, exists, insert, select, update
from twisted.application.service import Service
from twisted.internet.defer import CancelledError, Deferred

from xwbridge.storage.blobs import Blobs
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.schema.files import entries, loose_blobs, objects
from xwbridge.storage.schema.management import placed_folders
from xwbridge.wire.parallel import gather
from xwbridge.wire.waiting import spawn

T = TypeVar("T")

LOCAL, S3 = "local", "s3"
#: Far longer than any write may take.
UNFINISHED_SECONDS = 24 * 3600
SWEEP_SECONDS = 900
#: Deletions wait this long for company.
SWEEP_DELAY_SECONDS = 0.5
SWEEP_BATCH = 200
PARALLEL_WRITES = 8

_RELEASE = insert(loose_blobs)
_FORGET = delete(loose_blobs).where(loose_blobs.c.key.in_(bindparam("keys", expanding=True)))


class Backends(Service):
    """New blobs go to `active`. Older ones stay where they are."""

    def __init__(self, clock: Any, database: Database, stores: Mapping[str, Blobs], active: str) -> None:
        self.stores, self.active = stores, active
        self._clock, self._database = clock, database
        self._timer: Any = None
        self._sweeping: Deferred[None] | None = None
        self._more = False

    def __getitem__(self, backend: str) -> Blobs:
        if backend not in self.stores:
            raise StorageFailure(f"this is kept in the storage back end {backend!r}, which is not configured")
        return self.stores[backend]

    async def commit(
        self,
        backend: str,
        contents: Sequence[bytes | BinaryIO],
        transaction: Callable[[Connection, list[str]], T],
    ) -> T:
        """Store `contents`, then let `transaction` refer to their keys. If it raises, they go again."""
        self._database.require_room()
        blobs = self[backend]
        keys = [f"files/{token_hex(1)}/{token_hex(16)}" for _ in contents]
        due = self._clock.seconds() + UNFINISHED_SECONDS
        await self._database.write(release_txn, [(backend, key) for key in keys], due)
        await gather(lambda pair: blobs.put(*pair), zip(keys, contents, strict=True), PARALLEL_WRITES)
        try:
            return await self.write(_adopt_txn, keys, transaction)
        except CancelledError:
            raise
        except Exception:
            await self.write(_give_up_txn, keys)
            raise

    async def write(self, transaction: Callable[..., T], *args: object) -> T:
        """Run a transaction that may call `release_txn`. The blobs are deleted soon after."""
        result = await self._database.write(transaction, *args)
        self._more = True
        if self._timer and self._timer.getTime() > self._clock.seconds() + SWEEP_DELAY_SECONDS:
            self._timer.reset(SWEEP_DELAY_SECONDS)
        return result

    def holdings(self, backend: str) -> Deferred[list[str]]:
        """In words, the kinds of thing that would be lost with a back end."""
        return self._database.read(_holdings_txn, backend, self._clock.seconds())

    async def vacate(self, backend: str) -> None:
        """Delete what awaits deletion, or give it up if the back end no longer answers."""
        await self._sweep_one(backend)
        due = delete(loose_blobs).where(_due(backend, self._clock.seconds()))
        await self._database.write(lambda connection: connection.execute(due))

    def startService(self) -> None:
        super().startService()
        self._timer = self._clock.callLater(0, self._start_sweep)

    def stopService(self) -> None:
        super().stopService()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._sweeping:
            self._sweeping.cancel()

    def _start_sweep(self) -> None:
        self._timer, self._more = None, False
        self._sweeping = spawn(self._sweep()).addCallback(self._swept)

    def _swept(self, _: None) -> None:
        if self.running:
            delay = SWEEP_DELAY_SECONDS if self._more else SWEEP_SECONDS
            self._timer = self._clock.callLater(delay, self._start_sweep)

    async def _sweep(self) -> None:
        for backend in list(self.stores):
            await self._sweep_one(backend)

    async def _sweep_one(self, backend: str) -> None:
        with suppress(StorageFailure):  # Logged where it arose. The next sweep tries again.
            while keys := await self._database.read(_due_txn, backend, self._clock.seconds()):
                await gather(self[backend].delete, keys, PARALLEL_WRITES)
                await self._database.write(_forget_txn, keys)


def release_txn(
    connection: Connection, blobs: Iterable[tuple[str, str] | Row[str, str]], delete_at: float = 0
) -> int:
    """Mark each (back end, key) for deletion, and count them."""
    rows = [{"backend": backend, "key": key, "delete_at": delete_at} for backend, key in blobs]
    if rows:
        connection.execute(_RELEASE, rows)
    return len(rows)


def _adopt_txn(connection: Connection, keys: list[str], refer: Callable[[Connection, list[str]], T]) -> T:
    _forget_txn(connection, keys)
    return refer(connection, keys)


def _forget_txn(connection: Connection, keys: Sequence[str]) -> None:
    connection.execute(_FORGET, {"keys": keys})


def _give_up_txn(connection: Connection, keys: list[str]) -> None:
    connection.execute(update(loose_blobs).where(loose_blobs.c.key.in_(keys)).values(delete_at=0))


def _due(backend: str, now: float) -> ColumnElement[bool]:
    return (loose_blobs.c.backend == backend) & (loose_blobs.c.delete_at <= now)


def _due_txn(connection: Connection, backend: str, now: float) -> Sequence[str]:
    return connection.scalars(select(loose_blobs.c.key).where(_due(backend, now)).limit(SWEEP_BATCH)).all()


def _holdings_txn(connection: Connection, backend: str, now: float) -> list[str]:
    kinds = {
        "objects or open uploads": (objects.c.backend == backend) & (objects.c.status != "ended"),
        "entries of contexts or skills": entries.c.backend == backend,
        "artifacts": placed_folders.c.backend == backend,
        "unfinished writes": (loose_blobs.c.backend == backend) & (loose_blobs.c.delete_at > now),
    }
    return [kind for kind, held in kinds.items() if connection.scalar(select(exists().where(held)))]
