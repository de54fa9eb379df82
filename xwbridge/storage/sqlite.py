"""SQLite in the data directory."""

import sqlite3
from pathlib import Path

from sqlalchemy import NullPool, create_engine

_PRAGMAS = (
    # Each page of a commit costs three system calls, and a large prompt fills many.
    "page_size = 16384",
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    # Or each statement of many rows would write its undo log to a new file.
    "temp_store = MEMORY",
    # Or the log would keep the size of the largest burst.
    f"journal_size_limit = {64 << 20}",
)


class Sqlite:
    errors = sqlite3.Error
    # One process has the file, and it writes from one thread.
    begin_write = begin_start = begin_read = "BEGIN"

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        path.touch(mode=0o600)  # SQLite gives its journal files the mode of this one.
        self.engine = create_engine(
            "sqlite://", creator=lambda: _connect(path), poolclass=NullPool, hide_parameters=True
        )

    def explain(self, error: Exception) -> tuple[str, str]:
        return cause_of(error), cause_of(error)


def cause_of(error: BaseException) -> str:
    """SQLite calls it an I/O error when there is no room for the index of its log."""
    no_room = getattr(error, "sqlite_errorname", "") == "SQLITE_IOERR_SHMSIZE"
    return "database or disk is full" if no_room else str(error)


def _connect(path: Path) -> sqlite3.Connection:
    # The driver's own transaction handling would leave reads and DDL outside a transaction.
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False, cached_statements=512)
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
    return connection
