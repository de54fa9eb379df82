"""Free disk space that clients cannot fill. It is left for running turns, deletions and an admin."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection
from twisted.application.internet import TimerService
from twisted.logger import Logger

from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.workers import Workers
from xwbridge.wire.waiting import spawn

RESERVE_BYTES, RESERVE_INODES = 512 << 20, 10_000
#: A small disk keeps this share of itself instead. One that reports no size keeps nothing.
RESERVE_SHARE = 0.05
#: Unused pages in SQLite's file that count as room.
_ROOM_IN_DATABASE_BYTES = 64 << 20
WATCH_SECONDS = 0.5

log = Logger()


class DiskNearlyFull(StorageFailure):
    pass


def require_room(directory: Path, size: int = 0) -> None:
    """Blocks. Raises `DiskNearlyFull` if `size` more bytes would eat into the reserve."""
    disk = os.statvfs(directory)
    reserve = min(RESERVE_BYTES, disk.f_blocks * disk.f_frsize * RESERVE_SHARE)
    if disk.f_blocks and disk.f_bavail * disk.f_frsize - size < reserve:
        kept = f"{reserve / (1 << 20):.3g} MiB"
        raise DiskNearlyFull(f"the bridge's disk is nearly full, and it keeps {kept} free")
    if disk.f_favail < (inodes := min(RESERVE_INODES, int(disk.f_files * RESERVE_SHARE))):
        raise DiskNearlyFull(f"the bridge's disk is nearly full, and it keeps {inodes} inodes free")


class DiskWatch(TimerService):
    """Keeps `database.shortage` current, so that a request need not ask the disk."""

    def __init__(self, clock: Any, workers: Workers, database: Database, data_dir: Path) -> None:
        super().__init__(WATCH_SECONDS, lambda: spawn(self._look()))
        self.clock = clock
        self._workers, self._database, self._data_dir = workers, database, data_dir

    async def _look(self) -> None:
        before = self._database.shortage
        with suppress(OSError, StorageFailure):  # A write would meet the same fault, and report it.
            self._database.shortage = await self._shortage()
        if self._database.shortage and not before:
            log.error("Nothing new is stored: {why}", why=self._database.shortage)
        elif before and not self._database.shortage:
            log.info("The disk has room again")

    async def _shortage(self) -> str:
        try:
            await self._workers.run(require_room, self._data_dir)
        except DiskNearlyFull as full:
            # SQLite's file never shrinks, so the room that deletions make lies inside it.
            unused = 0 if self._database.shared else await self._database.read(_unused_bytes_txn)
            if unused < _ROOM_IN_DATABASE_BYTES:
                return str(full)
        return ""


def _unused_bytes_txn(connection: Connection) -> int:
    query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
    return int(connection.exec_driver_sql(query).scalar_one())
