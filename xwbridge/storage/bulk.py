"""Statements for the hot path. They go straight to the driver, since SQLAlchemy costs more than they do."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from sqlalchemy import Column, Connection, Dialect, Table

Row = tuple[object, ...]

# The driver gives up the interpreter lock for each statement, and getting it back is the main cost.
ROWS_PER_STATEMENT = 64


def insert(
    connection: Connection, table: Table, rows: Sequence[Row], *, replace: bool | tuple[str, ...] = False
) -> None:
    """Rows hold every column, in order. With `replace`, each primary key may appear only once.

    It may name the columns to replace, which spares the indexes of the others.
    """
    if not rows:
        return
    cursor = connection.connection.cursor()
    for chunk in _chunks(rows):
        cursor.execute(_insert(connection.dialect, table, len(chunk), replace), tuple(chain(*chunk)))


def present(connection: Connection, columns: tuple[Column[Any], ...], rows: Sequence[Row]) -> set[Row]:
    """Those of `rows` that these columns hold. They need an index."""
    cursor, found = connection.connection.cursor(), set[Row]()
    for chunk in _chunks(rows):
        cursor.execute(_present(connection.dialect, columns, len(chunk)), tuple(chain(*chunk)))
        found.update(map(tuple, cursor.fetchall()))
    return found


def _chunks(rows: Sequence[Row]) -> list[Sequence[Row]]:
    return [rows[start : start + ROWS_PER_STATEMENT] for start in range(0, len(rows), ROWS_PER_STATEMENT)]


def _marker(dialect: Dialect) -> str:
    return "?" if dialect.paramstyle == "qmark" else "%s"


@lru_cache(maxsize=1024)
def _present(dialect: Dialect, columns: tuple[Column[Any], ...], count: int) -> str:
    quote = dialect.identifier_preparer.quote
    names = [quote(column.name) for column in columns]
    match = " AND ".join(f"{name} = {_marker(dialect)}" for name in names)
    return (
        f"SELECT {', '.join(names)} FROM {quote(columns[0].table.name)} WHERE {' OR '.join([match] * count)}"
    )


@lru_cache(maxsize=1024)
def _insert(dialect: Dialect, table: Table, count: int, replace: bool | tuple[str, ...]) -> str:
    quote = dialect.identifier_preparer.quote
    names = [quote(column.name) for column in table.columns]
    row = f"({', '.join([_marker(dialect)] * len(names))})"
    # A failure undoes the whole transaction, so SQLite need not copy each page to undo this statement.
    verb = "INSERT OR FAIL" if dialect.name == "sqlite" else "INSERT"
    statement = f"{verb} INTO {quote(table.name)} ({', '.join(names)}) VALUES {', '.join([row] * count)}"
    if replace:
        keys = [quote(column.name) for column in table.primary_key]
        others = [name for name in names if name not in keys]
        changing = map(quote, replace) if isinstance(replace, tuple) else others
        changes = ", ".join(f"{name} = excluded.{name}" for name in changing)
        statement += f" ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {changes}"
    return statement
