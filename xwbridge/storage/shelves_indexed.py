"""A shelf on the platform's storage: rows in the database, bytes in blobs that never change.

Each write is one transaction, so a version check is exact and a folder is replaced all at once.
"""

from collections.abc import Mapping, Sequence
from secrets import token_hex
from typing import Any

from attrs import evolve
from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, insert, select, update

from xwbridge.storage.backends import Backends, release_txn
from xwbridge.storage.blobs import Blob, NoSuchBlob
from xwbridge.storage.database import Database
from xwbridge.storage.schema.files import entries
from xwbridge.storage.shelves import Entry, Listing, NewEntry, VersionConflict, searchable
from xwbridge.wire import json

_LAST_CHARACTER = "\U0010ffff"
_SHELF = select(entries).where(entries.c.shelf == bindparam("shelf")).order_by(entries.c.path)
_AT = _SHELF.where(entries.c.path == bindparam("path"))
_BETWEEN = _SHELF.where(entries.c.path > bindparam("low"), entries.c.path < bindparam("high")).limit(
    bindparam("limit")
)


class IndexedShelf:
    """Shelves with different names share nothing. New bytes go to `backend`."""

    def __init__(self, clock: Any, database: Database, backends: Backends, backend: str, name: str) -> None:
        self._clock, self._database, self._backends = clock, database, backends
        self._backend, self._name = backend, name

    async def stat(self, path: str) -> Entry | None:
        row = await self._database.read(self._row_txn, path)
        return _entry(row) if row else None

    async def open(self, path: str) -> tuple[Entry, Blob]:
        if not (row := await self._database.read(self._row_txn, path)):
            raise NoSuchBlob
        return _entry(row), await self._backends[row.backend].open(row.blob)

    async def children(self, folder: str, after: str, limit: int) -> Listing:
        return _page(await self._database.read(self._children_txn, folder, after, limit + 1), limit)

    async def below(self, folder: str, limit: int) -> Sequence[Entry]:
        return await self._database.read(self._between_txn, folder, _past(folder), limit)

    async def search(self, text: str, after: str, limit: int) -> Listing:
        return _page(await self._database.read(self._search_txn, text, after, limit + 1), limit)

    async def write(self, new: NewEntry, if_version: str | None) -> Entry:
        def write_txn(connection: Connection, keys: list[str]) -> Entry:
            here = entries.c.path == new.path
            if if_version is None:
                self._remove_txn(connection, here)
            elif not self._remove_txn(connection, here & (entries.c.version == if_version)):
                raise VersionConflict
            return self._insert_txn(connection, new, keys[0])

        return await self._backends.commit(self._backend, [new.content], write_txn)

    async def relabel(self, entry: Entry, metadata: Mapping[str, str]) -> Entry:
        changed = evolve(entry, metadata=metadata, version=token_hex(8), updated_at=self._clock.seconds())
        await self._database.write(self._relabel_txn, changed, entry.version)
        return changed

    async def delete(self, path: str) -> None:
        await self._backends.write(self._remove_txn, entries.c.path == path)

    async def replace_folder(self, folder: str, files: Sequence[NewEntry]) -> int:
        def replace_txn(connection: Connection, keys: list[str]) -> int:
            inside = (entries.c.path > folder) & (entries.c.path < _past(folder))
            removed = self._remove_txn(connection, inside)
            for new, key in zip(files, keys, strict=True):
                self._insert_txn(connection, new, key)
            return removed

        return await self._backends.commit(self._backend, [new.content for new in files], replace_txn)

    def _row_txn(self, connection: Connection, path: str) -> Row[Any] | None:
        return connection.execute(_AT, {"shelf": self._name, "path": path}).first()

    def _between_txn(self, connection: Connection, low: str, high: str, limit: int) -> list[Entry]:
        bounds = {"shelf": self._name, "low": low, "high": high, "limit": limit}
        return [_entry(row) for row in connection.execute(_BETWEEN, bounds)]

    def _children_txn(self, connection: Connection, folder: str, after: str, limit: int) -> list[Entry | str]:
        """Steps over each sub-folder, so the cost does not depend on what is in them."""
        found: list[Entry | str] = []
        low = max(folder, _past(after) if after.endswith("/") else after)
        while len(found) < limit:
            bounds = {"shelf": self._name, "low": low, "high": _past(folder), "limit": limit - len(found)}
            with connection.execute(_BETWEEN, bounds) as rows:
                for row in rows:
                    name, slash, _ = row.path.removeprefix(folder).partition("/")
                    found.append(folder + name + slash if slash else _entry(row))
                    if slash:
                        low = _past(folder + name + slash)
                        break
                else:
                    break
        return found

    def _search_txn(self, connection: Connection, text: str, after: str, limit: int) -> list[Entry]:
        hits = _SHELF.where(entries.c.path > after, entries.c.words.contains(text, autoescape=True))
        return [_entry(row) for row in connection.execute(hits.limit(limit), {"shelf": self._name})]

    def _insert_txn(self, connection: Connection, new: NewEntry, blob: str) -> Entry:
        now = self._clock.seconds()
        entry = Entry(new.path, new.content_type, len(new.content), token_hex(8), now, new.metadata)
        place = {"shelf": self._name, "path": new.path, "backend": self._backend, "blob": blob}
        connection.execute(insert(entries), place | _columns(entry))
        return entry

    def _relabel_txn(self, connection: Connection, entry: Entry, seen: str) -> None:
        same = (entries.c.shelf == self._name) & (entries.c.path == entry.path) & (entries.c.version == seen)
        if not connection.execute(update(entries).where(same).values(_columns(entry))).rowcount:
            raise VersionConflict

    def _remove_txn(self, connection: Connection, which: ColumnElement[bool]) -> int:
        removal = delete(entries).where(entries.c.shelf == self._name, which)
        blobs = connection.execute(removal.returning(entries.c.backend, entries.c.blob))
        return release_txn(connection, blobs.all())


def _past(folder: str) -> str:
    """Sorts after everything in `folder` and before whatever follows it. No path holds this character."""
    return folder + _LAST_CHARACTER


def _page(items: Sequence[Entry | str], limit: int) -> Listing:
    if len(items) <= limit:
        return Listing(items)
    last = items[limit - 1]
    return Listing(items[:limit], last if isinstance(last, str) else last.path)


def _entry(row: Row[Any]) -> Entry:
    metadata = json.decode(row.metadata, dict[str, str])
    return Entry(row.path, row.content_type, row.size, row.version, row.updated_at, metadata)


def _columns(entry: Entry) -> dict[str, object]:
    return {
        "content_type": entry.content_type,
        "size": entry.size,
        "version": entry.version,
        "updated_at": entry.updated_at,
        "metadata": json.encode(entry.metadata),
        "words": searchable(entry.path, entry.metadata),
    }
