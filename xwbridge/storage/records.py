"""A table of documents that is read from memory and written through to the database."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from sqlalchemy import Connection, Table, select
from twisted.internet.defer import Deferred

from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.news import Bulletin, News, post_txn
from xwbridge.wire import json
from xwbridge.wire.lock import Lock

T = TypeVar("T")
Decide = Callable[[], Mapping[str, T | None]]

MAX_ATTEMPTS = 100


class Records(Generic[T]):
    """Make it before the reactor runs. `table` comes from `schema.records.record_table`.

    `on_change` hears the id, the old value and the new one, once `all` shows the change. It does so
    on every replica, where changes to one id in quick succession may arrive as one.
    """

    def __init__(
        self,
        database: Database,
        table: Table,
        shape: type[T],
        on_change: Callable[[str, T | None, T | None], object] | None = None,
    ) -> None:
        self._database, self._table, self._shape, self._on_change = database, table, shape, on_change
        self._lock = Lock()
        self._proposed: Mapping[str, T | None] = {}
        rows = database.at_start(lambda connection: connection.execute(select(table)).all())
        #: What has been committed. Only this class changes it.
        self.all: dict[str, T] = {id: json.decode(body, shape) for id, body in rows}
        if database.news:
            database.news.follow(table, self._follow)

    def change(self, decide: Decide[T]) -> Deferred[None]:
        """Commit what `decide` returns, in which None deletes. `decide` may raise to refuse.

        Nothing else changes between the decision and its commit: if another replica gets in first,
        `decide` runs again. Once this fires, every replica acts on it. Cancelling stops only the wait.
        """
        waiter: Deferred[None] = Deferred()
        if news := self._database.news:
            Deferred.fromCoroutine(self._change_everywhere(news, decide)).chainDeferred(waiter)
        else:
            self._lock.run(self._commit, decide).chainDeferred(waiter)
        return waiter

    def put(self, id: str, value: T | None) -> Deferred[None]:
        return self.change(lambda: {id: value})

    def change_at_start(self, decide: Decide[T]) -> None:
        """Blocks: for use before the reactor runs."""

        def decide_and_write(connection: Connection) -> Mapping[str, T | None]:
            self._follow({row.id: row.body for row in connection.execute(select(self._table))}, True)
            self._write(connection, changes := decide())
            return changes

        self._apply(self._database.at_start(decide_and_write))

    async def _commit(self, decide: Decide[T]) -> None:
        if changes := decide():
            await self._database.write(self._write, changes)
            self._apply(changes)

    async def _change_everywhere(self, news: News, decide: Decide[T]) -> None:
        async with self._lock:
            news.apply(await self._database.read(news.since_txn, news.position))
            try:
                written = await self._commit_unless_overtaken(news, decide)
            finally:
                self._proposed = {}
        if written:
            await news.spread(news.position)

    async def _commit_unless_overtaken(self, news: News, decide: Decide[T]) -> bool:
        for _ in range(MAX_ATTEMPTS):
            self._proposed = changes = decide()
            if not changes:
                return False
            written, bulletin = await self._database.write(self._try_write, news, news.position, changes)
            news.apply(bulletin)
            if written:
                return True
        raise StorageFailure("other replicas kept changing the same table; try again")

    def _try_write(
        self, connection: Connection, news: News, position: int, changes: Mapping[str, T | None]
    ) -> tuple[bool, Bulletin]:
        missed = news.since_txn(connection, position)
        if self._table.name in missed.documents:
            return False, missed
        self._write(connection, changes)
        return True, news.since_txn(connection, position)

    def _write(self, connection: Connection, changes: Mapping[str, T | None]) -> None:
        for id, value in changes.items():
            connection.execute(self._table.delete().where(self._table.c.id == id))
            if value is not None:
                connection.execute(self._table.insert(), {"id": id, "body": json.encode(value)})
        if changes and self._database.shared:
            post_txn(connection, [(self._table.name, id) for id in changes])

    def _follow(self, documents: Mapping[str, bytes | None], whole: bool) -> None:
        gone = {id: None for id in self.all if id not in documents} if whole else {}
        changes: dict[str, T | None] = {}
        for id, body in {**gone, **documents}.items():
            if id in self._proposed and body == _encode(self._proposed[id]):
                changes[id] = self._proposed[id]  # The very object, which its author may look for.
            elif body != _encode(self.all.get(id)):
                value = None if body is None else json.decode(body, self._shape)
                if value != self.all.get(id):
                    changes[id] = value
        self._proposed = {id: value for id, value in self._proposed.items() if id not in changes}
        self._apply(changes)

    def _apply(self, changes: Mapping[str, T | None]) -> None:
        for id, value in changes.items():
            old = self.all.pop(id, None)
            if value is not None:
                self.all[id] = value
            if self._on_change:
                self._on_change(id, old, value)


def _encode(value: object) -> bytes | None:
    return None if value is None else json.encode(value)
