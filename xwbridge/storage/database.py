"""The database. A transaction is a plain function of a connection, and runs off the reactor."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path
from threading import get_ident
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from sqlalchemy import Connection, Engine, RootTransaction
from sqlalchemy.exc import DBAPIError, IntegrityError
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from xwbridge.config import ConfigError
from xwbridge.storage import migrations
from xwbridge.storage.news import News, latest_txn
from xwbridge.storage.sqlite import Sqlite
from xwbridge.storage.workers import Workers

P = ParamSpec("P")
T = TypeVar("T")
Transaction = Callable[Concatenate[Connection, P], T]

READER_THREADS = 3

log = Logger()


class StorageFailure(Exception):
    """The transaction was rolled back, for a reason such as a full disk. The text is safe to show."""


class CommitUnknown(StorageFailure):
    """The connection broke during the commit, so the transaction may have taken effect after all."""


class _Driver(Protocol):
    name: str
    engine: Engine
    begin_read: str
    begin_write: str
    begin_start: str

    @property
    def errors(self) -> type[Exception]: ...

    def explain(self, error: Exception) -> tuple[str, str]: ...


class Database:
    """SQLite in the data directory, or PostgreSQL at `url`. Open it before the reactor runs; close it last.

    On both, one write runs at a time, even among replicas.
    """

    def __init__(self, reactor: Any, data_dir: Path, url: str = "") -> None:
        """Raises `ConfigError` if the directory or database is in use, unusable, or from a newer release."""
        #: Whether other replicas may be using it too.
        self.shared = bool(url)
        #: Why clients may store nothing new for now. `reserve.DiskWatch` sets it.
        self.shortage = ""
        self._connections: dict[int, Connection] = {}
        self._complaint = ""
        self._writer = Workers(reactor, "database-writer", 1)
        self._readers = Workers(reactor, "database-reader", READER_THREADS)
        self._lookout = Workers(reactor, "database-lookout", 1)
        try:
            self._lock = _lock_directory(data_dir)
            self._driver = open_postgres(url) if url else Sqlite(data_dir / "xwbridge.db")
            self.at_start(migrations.upgrade)
            self.news = News(reactor, self.at_start(latest_txn)) if url else None
        except BlockingIOError:
            raise ConfigError(f"{data_dir} is in use by another xwbridge daemon") from None
        except OSError as error:
            raise ConfigError(f"{data_dir}: {error.strerror}") from None
        except (migrations.TooNew, StorageFailure) as error:
            self.close()
            raise ConfigError(f"{self._driver.name}: {self._complaint or error}") from None

    @property
    def pending_writes(self) -> int:
        return self._writer.unfinished

    def require_room(self) -> None:
        """Call it before a write that adds something at a client's wish."""
        if self.shortage:
            raise StorageFailure(self.shortage)

    def write(self, transaction: Transaction[P, T], *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        """Fires once the commit is on disk. Writes run in order; cancelling stops only the wait."""
        return self._writer.run(self._run, self._driver.begin_write, transaction, args, kwargs)

    def read(self, transaction: Transaction[P, T], *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        """Sees one snapshot, which holds every write that has fired."""
        return self._readers.run(self._run, self._driver.begin_read, transaction, args, kwargs)

    def promptly(self, transaction: Transaction[P, T], *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        """Like `read`, but it queues behind no request. For what keeps replicas in step."""
        return self._lookout.run(self._run, self._driver.begin_read, transaction, args, kwargs)

    def at_start(self, transaction: Transaction[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A write on the calling thread, which blocks: for use before the reactor runs."""
        return self._run(self._driver.begin_start, transaction, args, kwargs)

    def close(self) -> None:
        """Waits for the transactions that were already submitted."""
        for workers in (self._writer, self._readers, self._lookout):
            workers.stop()
        while self._connections:
            self._connections.popitem()[1].close()
        os.close(self._lock)

    def _run(self, begin: str, transaction: Callable[..., T], args: Any, kwargs: Any) -> T:
        committing = False
        try:
            with self._begin(begin) as begun:
                result = transaction(begun.connection, *args, **kwargs)
                committing = True
        except IntegrityError:
            raise
        except (DBAPIError, self._driver.errors) as error:
            complaint, cause = self._driver.explain(getattr(error, "orig", error))
            if complaint != self._complaint:  # An outage is one line, not one for each request.
                self._complaint = complaint
                log.error("The database failed: {complaint}", complaint=complaint)
            if self.shared:
                self._disconnect()
            kind = CommitUnknown if committing and self.shared else StorageFailure
            raise kind(f"the bridge's storage failed: {cause}") from None
        self._complaint = ""
        return result

    def _begin(self, statement: str) -> RootTransaction:
        """Each thread keeps its connection: borrowing from a pool costs more than a small transaction."""
        kept = self._connections.get(get_ident())
        connection = self._connections[get_ident()] = kept or self._driver.engine.connect()
        driver: Any = connection.connection.driver_connection
        try:
            driver.execute(statement)
        except self._driver.errors:
            if not (kept and getattr(driver, "closed", False)):
                raise
            self._disconnect()  # The server has restarted since this connection was last used.
            return self._begin(statement)
        return connection.begin()

    def _disconnect(self) -> None:
        if connection := self._connections.pop(get_ident(), None):
            connection.invalidate()
            connection.close()


def _lock_directory(data_dir: Path) -> int:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    data_dir.chmod(0o700)
    lock = os.open(data_dir / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return lock


def open_postgres(url: str) -> _Driver:
    try:
        from xwbridge.storage.postgres import Postgres
    except ImportError:
        raise ConfigError("PostgreSQL needs an extra: pip install 'xwbridge[postgres]'") from None
    return Postgres(url)
