"""The database. A transaction is a plain function of a connection, and runs off the reactor."""

import fcntl
import os
import sqlite3
from collections.abc import Callable
from pathlib import Path
from threading import get_ident
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, NullPool, create_engine, event
from sqlalchemy.exc import DBAPIError, IntegrityError
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from xwbridge.config import ConfigError
from xwbridge.storage import migrations
from xwbridge.storage.workers import Workers

P = ParamSpec("P")
T = TypeVar("T")
Transaction = Callable[Concatenate[Connection, P], T]

READER_THREADS = 3

log = Logger()


class StorageFailure(Exception):
    """The transaction was rolled back, for a reason such as a full disk. The text is safe to show."""


class Database:
    """SQLite in the data directory. Open it before the reactor runs, and close it last."""

    def __init__(self, reactor: Any, data_dir: Path) -> None:
        """Raises `ConfigError` if the directory is in use, unusable, or from a newer release."""
        path = data_dir / "xwbridge.db"
        self._connections: dict[int, Connection] = {}
        try:
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            data_dir.chmod(0o700)
            self._lock = os.open(data_dir / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # SQLite gives its journal files the mode of this one.
            path.touch(mode=0o600)
            self._engine = create_engine(
                "sqlite://", creator=lambda: _connect(path), poolclass=NullPool, hide_parameters=True
            )
            event.listen(self._engine, "begin", lambda connection: connection.connection.execute("BEGIN"))
            self.at_start(migrations.upgrade)
        except BlockingIOError:
            raise ConfigError(f"{data_dir} is in use by another xwbridge daemon") from None
        except OSError as error:
            raise ConfigError(f"{data_dir}: {error.strerror}") from None
        except (migrations.TooNew, StorageFailure) as error:
            raise ConfigError(f"{path}: {error}") from None
        self._writer = Workers(reactor, "database-writer", 1)
        self._readers = Workers(reactor, "database-reader", READER_THREADS)

    def write(self, transaction: Transaction[P, T], *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        """Fires once the commit is on disk. Writes run in order; cancelling stops only the wait."""
        return self._writer.run(lambda: self.at_start(transaction, *args, **kwargs))

    def read(self, transaction: Transaction[P, T], *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        """Sees one snapshot, which holds every write that has fired."""
        return self._readers.run(lambda: self.at_start(transaction, *args, **kwargs))

    def at_start(self, transaction: Transaction[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run on the calling thread, which blocks: for use before the reactor runs."""
        try:
            connection = self._connections.get(get_ident()) or self._connect_thread()
            with connection.begin():
                return transaction(connection, *args, **kwargs)
        except IntegrityError:
            raise
        except (DBAPIError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            log.error("The database failed: {cause}", cause=cause)
            raise StorageFailure(f"the bridge's storage failed: {cause}") from None

    def close(self) -> None:
        """Waits for the transactions that were already submitted."""
        self._writer.stop()
        self._readers.stop()
        while self._connections:
            self._connections.popitem()[1].close()
        os.close(self._lock)

    def _connect_thread(self) -> Connection:
        """Each thread keeps its own: borrowing one from a pool costs more than a small transaction."""
        connection = self._connections[get_ident()] = self._engine.connect()
        return connection


def _connect(path: Path) -> sqlite3.Connection:
    # The driver's own transaction handling would leave reads and DDL outside a transaction.
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False, cached_statements=512)
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
    return connection
