"""Inserts for the hot path: many rows in one statement, with none of SQLAlchemy's work for each row."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from sqlalchemy import Connection, Dialect, Table

Row = tuple[object, ...]

# The driver gives up the interpreter lock for each statement, and getting it back is the main cost.
ROWS_PER_STATEMENT = 64


def insert(connection: Connection, table: Table, rows: Sequence[Row], *, replace: bool = False) -> None:
    """Rows hold every column, in order. With `replace`, each primary key may appear only once."""
    for start in range(0, len(rows), ROWS_PER_STATEMENT):
        chunk = rows[start : start + ROWS_PER_STATEMENT]
        statement = _statement(connection.dialect, table, len(chunk), replace)
        connection.exec_driver_sql(statement, tuple(chain.from_iterable(chunk)))


@lru_cache(maxsize=1024)
def _statement(dialect: Dialect, table: Table, count: int, replace: bool) -> str:
    quote = dialect.identifier_preparer.quote
    names = [quote(column.name) for column in table.columns]
    row = f"({', '.join(['?' if dialect.paramstyle == 'qmark' else '%s'] * len(names))})"
    statement = f"INSERT INTO {quote(table.name)} ({', '.join(names)}) VALUES {', '.join([row] * count)}"
    if replace:
        keys = [quote(column.name) for column in table.primary_key]
        changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in keys)
        statement += f" ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {changes}"
    return statement
