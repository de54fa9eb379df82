"""Moves a database to an empty one on PostgreSQL. All of it blocks.

The source is retired in a commit that comes before the copy's, so at no moment can both take writes.
A crash between the two leaves neither, and `settle` then gives the source back.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, LargeBinary, MetaData, Row, Table, func, inspect, select

from xwbridge.storage import migrations
from xwbridge.storage.direct import MOVED, Place, Unusable, contents, other_replicas, transaction

BATCH_ROWS = 2000
BATCH_BYTES = 16 << 20


class _Tally:
    """Equal for the same rows in any order, since the two databases need not sort alike."""

    def __init__(self) -> None:
        self.count = self.total = 0

    def add(self, rows: Sequence[Row[Any]]) -> None:
        self.count += len(rows)
        for row in rows:
            self.total += int.from_bytes(hashlib.sha256(msgspec.msgpack.encode(tuple(row))).digest())


def move(source: Place, target: str) -> int:
    """The number of rows moved. After any failure, call `settle`."""
    with transaction(target, exclusive=True) as new, transaction(source, exclusive=True) as old:
        if not contents(new).is_empty:
            raise Unusable("the new database is not empty")
        migrations.upgrade(new)
        (schema := MetaData()).reflect(new)
        tables = [table for table in schema.sorted_tables if table.name != migrations.version.name]
        if old.dialect.name == "postgresql":
            names = ", ".join(_quoted(old, table.name) for table in tables)
            old.exec_driver_sql(f"LOCK TABLE {names} IN EXCLUSIVE MODE")
            if other_replicas(old):
                raise Unusable("another replica is running; stop it first")
        count = sum(_copy(old, new, table) for table in tables)
        # Without their names, the tables are of no use to a replica that still has this address.
        _rename(old, ((table.name, MOVED + table.name) for table in tables))
    return count


def settle(source: Place, target: str, instance_id: str) -> bool:
    """Whether the move took place. If not, the source is as it was. Raises `Unusable` if nobody can tell."""
    try:
        with transaction(source, exclusive=True) as old:
            if not contents(old).has_moved:
                return False
    except Unusable:
        if not _has_arrived(target, instance_id):
            raise
    if _has_arrived(target, instance_id):
        return True
    with transaction(source, exclusive=True) as old:
        names = inspect(old).get_table_names()
        _rename(old, ((name, name.removeprefix(MOVED)) for name in names if name.startswith(MOVED)))
    return False


def _has_arrived(target: str, instance_id: str) -> bool:
    with transaction(target, exclusive=True) as new:  # Its lock waits out a commit that is under way.
        return contents(new).instance_id == instance_id


def _copy(old: Connection, new: Connection, table: Table) -> int:
    sent, stored, size = _Tally(), _Tally(), _batch_size(old, table)
    new.execute(table.delete())  # A migration may have put in a first row.
    columns = ", ".join(_quoted(new, column.name) for column in table.columns)
    driver: Any = new.connection.driver_connection
    for rows in _batches(old, table, size):
        with driver.cursor().copy(f"COPY {_quoted(new, table.name)} ({columns}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        sent.add(rows)
    for rows in _batches(new, table, size):
        stored.add(rows)
    if stored.total != sent.total:
        raise Unusable(f"the copy of table {table.name} differs from its source")
    if (serial := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(_quoted(new, table.name), serial.name)
        new.execute(select(func.setval(sequence, func.max(serial))))
    return sent.count


def _batch_size(connection: Connection, table: Table) -> int:
    """One row may hold a prompt of many megabytes."""
    blobs = [column for column in table.columns if isinstance(column.type, LargeBinary)]
    largest = sum(connection.scalar(select(func.max(func.length(column)))) or 0 for column in blobs)
    return max(1, min(BATCH_ROWS, BATCH_BYTES // (largest + 1)))


def _batches(connection: Connection, table: Table, size: int) -> Iterator[Sequence[Row[Any]]]:
    with connection.execute(select(table).execution_options(yield_per=size)) as result:
        yield from result.partitions(size)


def _rename(connection: Connection, names: Iterable[tuple[str, str]]) -> None:
    for old, new in names:
        connection.exec_driver_sql(
            f"ALTER TABLE {_quoted(connection, old)} RENAME TO {_quoted(connection, new)}"
        )


def _quoted(connection: Connection, name: str) -> str:
    return connection.dialect.identifier_preparer.quote(name)
