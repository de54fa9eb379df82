"""`Blobs` for a part that keeps no rows of its own: new ones go to the active back end.

The database notes which back ends a folder has reached, so its blobs are found after the active one has
changed, and a back end that holds some cannot be deleted. The data directory needs no note.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

from sqlalchemy import ColumnElement, Connection, select
from sqlalchemy.exc import IntegrityError

from xwbridge.storage.backends import LOCAL, Backends
from xwbridge.storage.blobs import Blob, NoSuchBlob
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.schema.management import placed_folders as folders


class PlacedBlobs:
    def __init__(self, database: Database, backends: Backends) -> None:
        self._database, self._backends = database, backends

    async def put(self, key: str, content: bytes | BinaryIO) -> int:
        if (backend := self._backends.active) != LOCAL:
            with suppress(IntegrityError):  # Another replica noted it first.
                await self._database.write(_note_txn, _folder(key), backend)
        return await self._backends[backend].put(key, content)

    async def open(self, key: str) -> Blob:
        with suppress(NoSuchBlob):
            return await self._backends[LOCAL].open(key)
        problem: Exception = NoSuchBlob()
        for backend in await self._database.read(_backends_txn, folders.c.folder == _folder(key)):
            try:
                with suppress(NoSuchBlob):
                    return await self._backends[backend].open(key)
            except StorageFailure as failure:  # The next may have it.
                problem = failure
        raise problem

    async def delete(self, key: str) -> None:
        for backend in (LOCAL, *await self._database.read(_backends_txn, folders.c.folder == _folder(key))):
            await self._backends[backend].delete(key)

    async def delete_prefix(self, prefix: str) -> None:
        # A range, unlike a pattern, uses the index. "0" is the character after the slash.
        below = (folders.c.folder > f"{prefix}/") & (folders.c.folder < f"{prefix}0")
        within = (folders.c.folder == prefix) | below
        elsewhere = await self._database.read(_backends_txn, within)
        for backend in (LOCAL, *elsewhere):
            await self._backends[backend].delete_prefix(prefix)
        if elsewhere:
            await self._database.write(lambda connection: connection.execute(folders.delete().where(within)))


def _folder(key: str) -> str:
    return key.rpartition("/")[0]


def _note_txn(connection: Connection, folder: str, backend: str) -> None:
    if backend not in _backends_txn(connection, folders.c.folder == folder):
        connection.execute(folders.insert(), {"folder": folder, "backend": backend})


def _backends_txn(connection: Connection, which: ColumnElement[bool]) -> Sequence[str]:
    return connection.scalars(select(folders.c.backend).where(which).distinct()).all()
