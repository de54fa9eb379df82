"""A table of documents that is read from memory and written through to the database."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from sqlalchemy import Connection, Table, select
from twisted.internet.defer import Deferred

from xwbridge.storage.database import Database
from xwbridge.wire import json
from xwbridge.wire.lock import Lock

T = TypeVar("T")


class Records(Generic[T]):
    """Make it before the reactor runs. `table` comes from `schema.records.record_table`.

    `on_change` hears the id, the old value and the new one, once `all` shows the change.
    """

    def __init__(
        self,
        database: Database,
        table: Table,
        shape: type[T],
        on_change: Callable[[str, T | None, T | None], object] | None = None,
    ) -> None:
        self._database, self._table, self._on_change = database, table, on_change
        self._lock = Lock()
        rows = database.at_start(lambda connection: connection.execute(select(table)).all())
        #: What has been committed. Only this class changes it.
        self.all: dict[str, T] = {id: json.decode(body, shape) for id, body in rows}

    def change(self, decide: Callable[[], Mapping[str, T | None]]) -> Deferred[None]:
        """Commit what `decide` returns, in which None deletes. `decide` may raise to refuse.

        Nothing else changes between the decision and its commit. Cancelling stops only the wait.
        """
        waiter: Deferred[None] = Deferred()
        self._lock.run(self._commit, decide).chainDeferred(waiter)
        return waiter

    def put(self, id: str, value: T | None) -> Deferred[None]:
        return self.change(lambda: {id: value})

    def change_at_start(self, changes: Mapping[str, T | None]) -> None:
        """Blocks: for use before the reactor runs."""
        self._database.at_start(self._write, changes)
        self._apply(changes)

    async def _commit(self, decide: Callable[[], Mapping[str, T | None]]) -> None:
        if changes := decide():
            await self._database.write(self._write, changes)
            self._apply(changes)

    def _write(self, connection: Connection, changes: Mapping[str, T | None]) -> None:
        for id, value in changes.items():
            connection.execute(self._table.delete().where(self._table.c.id == id))
            if value is not None:
                connection.execute(self._table.insert(), {"id": id, "body": json.encode(value)})

    def _apply(self, changes: Mapping[str, T | None]) -> None:
        for id, value in changes.items():
            old = self.all.pop(id, None)
            if value is not None:
                self.all[id] = value
            if self._on_change:
                self._on_change(id, old, value)
