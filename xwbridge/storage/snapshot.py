"""A copy of the embedded database and its blobs that agree, made without holding up a running daemon."""

import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import select, union_all

from xwbridge.storage.backends import LOCAL
from xwbridge.storage.direct import SQLITE_FILE, Unusable, check_pages, transaction
from xwbridge.storage.schema.files import entries, objects

ATTEMPTS = 10

_REFERRED = union_all(
    *(select(t.c.blob).where(t.c.backend == LOCAL, t.c.blob.is_not(None)) for t in (objects, entries))
)


def take_snapshot(data_dir: Path, destination: Path) -> list[str]:
    """Blocks. Returns the keys of blobs that the database names but the disk had lost.

    Blobs never change, so a hard link keeps one from the daemon's deletions at no cost.
    """
    pins, lost = _Pins(data_dir / "blobs", destination / "blobs"), set[str]()
    pins.add(pins.present())
    for _ in range(ATTEMPTS):
        with transaction(data_dir / SQLITE_FILE) as connection:
            referred = set(connection.scalars(_REFERRED))
            pins.add(referred)
            # One that is missing for the first time may have been deleted just after our snapshot began.
            if (missing := referred - pins.keys) <= lost:
                pins.add(pins.present())  # Artifacts, which no column names.
                _copy(connection.connection.driver_connection, destination / SQLITE_FILE)
                return sorted(missing)
            lost |= missing
    raise Unusable("stored files are being replaced faster than they can be saved; try again")


def _copy(source: Any, path: Path) -> None:
    try:
        with closing(sqlite3.connect(path)) as copy:
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")  # So that it stays one file.
    except sqlite3.Error as error:
        raise Unusable(f"{SQLITE_FILE}: {error}") from None
    with transaction(path) as connection:
        check_pages(connection)


class _Pins:
    def __init__(self, root: Path, destination: Path) -> None:
        self._root, self._destination = root, destination
        self.keys: set[str] = set()

    def present(self) -> Iterator[str]:
        for directory, _, names in os.walk(self._root, onerror=_raise_unless_gone):
            if not (folder := os.path.relpath(directory, self._root)).startswith("."):
                yield from (f"{folder}/{name}" for name in names)

    def add(self, keys: Iterable[str]) -> None:
        for key in set(keys) - self.keys:
            (link := self._destination / key).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                try:
                    link.hardlink_to(self._root / key)
                except OSError:  # The blobs are on a file system of their own.
                    shutil.copyfile(self._root / key, link)
                self.keys.add(key)


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
