"""A log of changes in the shared database, by which each replica keeps its memory in step.

Writes run one at a time, so positions follow the order of the commits. A replica that finds a gap
has been away for longer than the log is kept, and reads its tables whole.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from attrs import frozen
from sqlalchemy import Connection, Table, bindparam, func, select
from twisted.internet.defer import Deferred, succeed
from twisted.logger import Logger

from xwbridge.storage import bulk
from xwbridge.storage.schema.cluster import news

KEPT_ITEMS = 10_000
#: How old a replica's view of the keys may be when it admits a request.
FRESH_SECONDS = 1

#: Takes documents by id, where None is one that is gone, and whether these are the whole table.
Follower = Callable[[Mapping[str, bytes | None], bool], object]

_LATEST = select(func.max(news.c.position))
_FROM = select(news).where(news.c.position >= bindparam("start")).order_by(news.c.position)
_PRUNE = news.delete().where(news.c.position <= bindparam("oldest"))

log = Logger()


@frozen
class Bulletin:
    """What happened between two positions, with the documents as they stood at the second."""

    start: int
    end: int
    #: Whether the log no longer reached back to `start`. `documents` then holds whole tables.
    gap: bool
    #: The last position of each announced topic.
    topics: dict[str, int]
    documents: dict[str, dict[str, bytes | None]]


class News:
    """`replica.Replica` keeps it current, and sets the hooks."""

    def __init__(self, clock: Any, position: int) -> None:
        self.position = position
        #: When the last look at the log began. All that was committed by then has been applied.
        self.confirmed_at = -float("inf")
        #: Hears the announced topics, or None if any may have been missed.
        self.on_topics: Callable[[Iterable[str] | None], object] = lambda topics: None
        #: Waits until no replica would admit a request without having applied this position.
        self.spread: Callable[[int], Awaitable[object]] = lambda position: succeed(None)
        #: Waits, briefly, until `fresh` is true or is known to stay false.
        self.refresh: Callable[[], Deferred[None]] = lambda: succeed(None)
        self._clock = clock
        self._followers: dict[str, tuple[Table, Follower]] = {}

    @property
    def fresh(self) -> bool:
        return bool(0 <= self._clock.seconds() - self.confirmed_at <= FRESH_SECONDS)

    def follow(self, table: Table, follower: Follower) -> None:
        self._followers[table.name] = table, follower

    def since_txn(self, connection: Connection, start: int) -> Bulletin:
        items = connection.execute(_FROM, {"start": start}).all()
        if items[0].position > max(start, 1) if items else start:
            whole = {name: _bodies(connection, table) for name, (table, _) in self._followers.items()}
            return Bulletin(start, latest_txn(connection), True, {}, whole)
        topics, documents = {}, dict[str, dict[str, bytes | None]]()
        for position, topic, id in items[1 if start else 0 :]:
            if id is None:
                topics[topic] = position
            elif topic in self._followers:
                documents.setdefault(topic, {})[id] = None
        for name, changed in documents.items():
            changed |= _bodies(connection, self._followers[name][0], list(changed))
        return Bulletin(start, items[-1].position if items else 0, False, topics, documents)

    def apply(self, bulletin: Bulletin) -> None:
        """Bulletins come from several threads, so a later one may have been applied already."""
        seen = self.position
        if bulletin.end <= seen and not (bulletin.gap and bulletin.start == seen):
            return
        self.position = bulletin.end
        for name, documents in bulletin.documents.items():
            with log.failuresHandled("A change to {table} could not be applied", table=name):
                self._followers[name][1](documents, bulletin.gap)
        self.on_topics(
            None if bulletin.gap else [topic for topic, at in bulletin.topics.items() if at > seen]
        )


def latest_txn(connection: Connection) -> int:
    return int(connection.scalar(_LATEST) or 0)


def post_txn(connection: Connection, items: Iterable[tuple[str, str | None]]) -> int:
    """Within a write: log each (topic, id). Returns the last position."""
    rows = [(position, *item) for position, item in enumerate(items, latest_txn(connection) + 1)]
    bulk.insert(connection, news, rows)
    connection.execute(_PRUNE, {"oldest": rows[-1][0] - KEPT_ITEMS})
    return rows[-1][0]


def _bodies(connection: Connection, table: Table, ids: list[str] | None = None) -> dict[str, bytes | None]:
    query = select(table) if ids is None else select(table).where(table.c.id.in_(ids))
    return {row.id: row.body for row in connection.execute(query)}
