"""What the device has started, on disk, so that after a crash nothing runs twice.

An entry is written before its operation starts, and gets the outcome when it ends. It stays until the
bridge has that outcome. So one with no outcome that is not running was cut off by a crash.
"""

import os
import sqlite3
from pathlib import Path
from typing import Any

from attrs import define
from twisted.internet.defer import Deferred

from xwbridge.config import ConfigError
from xwbridge.nodes.device.mailbox.shapes import Outcome
from xwbridge.storage.workers import Batcher, Workers
from xwbridge.wire import json

_SET_UP = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS entries (id TEXT PRIMARY KEY, entry BLOB NOT NULL);
    COMMIT;
"""


@define
class Entry:
    id: str
    expires_at: str
    #: None once the bridge has refused it. The operation then comes back with a new one.
    lease_id: str | None
    outcome: Outcome | None = None


class Journal:
    """Only one process can have it open. A failed write raises `sqlite3.Error`."""

    def __init__(self, reactor: Any, path: Path) -> None:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT, 0o600))
            self._database = sqlite3.connect(path, timeout=0, check_same_thread=False)
            self._database.executescript(_SET_UP)
            rows = self._database.execute("SELECT id, entry FROM entries").fetchall()
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
        except sqlite3.Error as error:
            in_use = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            raise ConfigError(f"{path}: {'this device is already running' if in_use else error}") from None
        self.entries = {id: json.decode(entry, Entry) for id, entry in rows}
        writer = Workers(reactor, "journal", 1)
        self._changes = Batcher[tuple[str, bytes | None], None](reactor, lambda b: writer.run(self._write, b))

    def save(self, entry: Entry) -> Deferred[None]:
        self.entries[entry.id] = entry
        return self._changes.submit((entry.id, json.encode(entry)))

    def forget(self, entry: Entry) -> None:
        self.entries.pop(entry.id, None)
        self._changes.add((entry.id, None), lambda _: None)  # If this fails, it is only reported again.

    def _write(self, changes: list[tuple[str, bytes | None]]) -> None:
        with self._database:
            for id, entry in changes:
                if entry:
                    self._database.execute("REPLACE INTO entries VALUES (?, ?)", (id, entry))
                else:
                    self._database.execute("DELETE FROM entries WHERE id = ?", (id,))
