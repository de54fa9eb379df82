"""A database that no daemon is serving from, as it is: nothing here creates or migrates one. All block."""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attrs import frozen
from sqlalchemy import Connection, NullPool, create_engine, inspect, select
from sqlalchemy.exc import DBAPIError

from xwbridge.storage.database import StorageFailure, open_postgres
from xwbridge.storage.schema.cluster import replicas
from xwbridge.storage.schema.management import rings
from xwbridge.storage.sqlite import cause_of
from xwbridge.wire import json
from xwbridge.wire.shapes import Shape

SQLITE_FILE = "xwbridge.db"
#: A move puts this before the name of each table that it leaves behind.
MOVED = "moved_"
#: A larger file would take too long to read through at each start.
CHECKED_BYTES = 256 << 20

#: A SQLite file, or the URL of a PostgreSQL database.
Place = Path | str


class Unusable(StorageFailure):
    """The text names the cause, and may name the server. It is for the log, or for who gave the URL."""


class _Owner(Shape, frozen=True):
    instance_id: str


@frozen
class Contents:
    is_empty: bool
    has_moved: bool
    #: None unless an instance can run on it.
    instance_id: str | None


def survey(place: Place) -> Contents:
    with transaction(place) as connection:
        if isinstance(place, Path) and place.stat().st_size <= CHECKED_BYTES:
            check_pages(connection)
        return contents(connection)


def contents(connection: Connection) -> Contents:
    names = inspect(connection).get_table_names()
    body = connection.scalar(select(rings.c.body)) if rings.name in names else None
    instance_id = json.decode(body, _Owner).instance_id if body else None
    return Contents(not names, MOVED + rings.name in names, instance_id)


def other_replicas(connection: Connection, me: str = "") -> dict[str, int]:
    """Who else holds a lease, and how often each has renewed it."""
    rows = connection.execute(select(replicas.c.id, replicas.c.beats).where(replicas.c.id != me))
    return {row.id: row.beats for row in rows}


def check_pages(connection: Connection) -> None:
    if connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
        raise Unusable(f"{SQLITE_FILE} is damaged")


@contextmanager
def transaction(place: Place, *, exclusive: bool = False) -> Iterator[Connection]:
    """Commits at the end. If `exclusive`, it waits for other writers, and holds off new ones."""
    with (_sqlite if isinstance(place, Path) else _postgres)(place, exclusive) as connection:
        yield connection
        connection.commit()


@contextmanager
def _sqlite(path: Place, exclusive: bool) -> Iterator[Connection]:
    # SQLite would take an empty file for a new database, and delete the log that lies beside it.
    if not (path := Path(path)).is_file() or not path.stat().st_size:
        raise Unusable(f"{path.name} is missing or empty")
    uri = f"{path.as_uri()}?mode={'rw' if exclusive else 'ro'}"
    engine = create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True, isolation_level=None), poolclass=NullPool
    )
    try:
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA synchronous = FULL")
            connection.exec_driver_sql("BEGIN IMMEDIATE" if exclusive else "BEGIN")
            yield connection
    except DBAPIError as error:
        if not isinstance(error.orig, sqlite3.Error):  # From a transaction inside this one.
            raise
        raise Unusable(f"{path.name}: {cause_of(error.orig)}") from None


@contextmanager
def _postgres(url: Place, exclusive: bool) -> Iterator[Connection]:
    driver = open_postgres(str(url))
    try:
        with driver.engine.connect() as connection:
            connection.exec_driver_sql(driver.begin_write if exclusive else driver.begin_read)
            if exclusive:  # A copy takes as long as it takes.
                connection.connection.driver_connection.patience = math.inf  # type: ignore[union-attr]
                for limit in ("statement_timeout", "idle_in_transaction_session_timeout"):
                    connection.exec_driver_sql(f"SET LOCAL {limit} = 0")
            yield connection
    except (DBAPIError, driver.errors) as error:
        if not isinstance(cause := getattr(error, "orig", error), driver.errors):
            raise
        raise Unusable(f"PostgreSQL: {driver.explain(cause)[0]}") from None
