"""Reads sessions, turns and updates back. Each function is a transaction."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Row, bindparam, func, select

from xwbridge.agents.records import Request, Result, SessionState
from xwbridge.storage import bulk
from xwbridge.storage.schema.sessions import results, sessions, turns, updates
from xwbridge.wire import json

#: A `seq`, and the members of that update's JSON object with its closing brace.
Update = tuple[int, bytes]
AnyRow = Row[*tuple[Any, ...]]

PAGE_BYTES = 1 << 20
TURNS_BYTES = 16 << 20
#: For rows that are read only up to a budget. PostgreSQL would otherwise send them all at once.
_STREAMED = {"stream_results": True, "max_row_buffer": 64}


class StoredSession(Struct, frozen=True):
    key: int
    owner: str
    id: str
    workspace: str
    state: SessionState
    busy: bool = False
    updated_at: float = 0
    last_seq: int = 0


class StoredTurn(Struct, frozen=True):
    number: int
    request: Request
    result: Result | None


_last_seq = select(func.max(updates.c.seq)).where(updates.c.session == sessions.c.key).scalar_subquery()
_sessions = select(sessions, _last_seq.label("last_seq"))
_named = _sessions.where(sessions.c.owner == bindparam("owner"), sessions.c.id == bindparam("id"))
_turns = select(turns.c.number, turns.c.request, results.c.result).outerjoin(
    results, (results.c.session == turns.c.session) & (results.c.number == turns.c.number)
)


def find_sessions(connection: Connection, names: list[tuple[str, str]]) -> list[StoredSession | None]:
    """The session for each owner and id."""
    # Most are new, and that is quickly told.
    known = bulk.present(connection, (sessions.c.owner, sessions.c.id), names)
    return [
        _session(connection.execute(_named, {"owner": owner, "id": id}).one())
        if (owner, id) in known
        else None
        for owner, id in names
    ]


def list_sessions(connection: Connection, owner: str, before: int | None, limit: int) -> list[StoredSession]:
    """Newest first."""
    # Comparing an expression keeps the planner on the primary key, which is already in this order.
    query = _sessions.where(sessions.c.owner + "" == owner, sessions.c.id.is_not(None))
    if before is not None:
        query = query.where(sessions.c.key < before)
    return list(map(_session, connection.execute(query.order_by(sessions.c.key.desc()).limit(limit))))


def busy_sessions(connection: Connection) -> list[tuple[str, str]]:
    query = select(sessions.c.owner, sessions.c.id).where(sessions.c.busy, sessions.c.id.is_not(None))
    return [(row.owner, row.id) for row in connection.execute(query)]


def session_with_key(connection: Connection, key: int) -> StoredSession | None:
    row = connection.execute(_sessions.where(sessions.c.key == key, sessions.c.id.is_not(None))).first()
    return _session(row) if row else None


def unfinished_turns(connection: Connection, key: int) -> list[StoredTurn]:
    query = _turns.where(turns.c.session == key, results.c.number.is_(None)).order_by(turns.c.number)
    return list(map(_turn, connection.execute(query)))


def latest_turns(connection: Connection, key: int, after: int, up_to: int, limit: int) -> list[StoredTurn]:
    """Oldest first. Older ones are left out once `TURNS_BYTES` have been read."""
    query = _turns.where(turns.c.session == key, turns.c.number > after, turns.c.number <= up_to)
    with connection.execute(
        query.order_by(turns.c.number.desc()).limit(limit), execution_options=_STREAMED
    ) as rows:
        return [_turn(row) for row in _within(rows, TURNS_BYTES)][::-1]


def turn_for_request(connection: Connection, key: int, client_request_id: str) -> StoredTurn | None:
    query = _turns.where(turns.c.session == key, turns.c.client_request_id == client_request_id)
    return _turn(row) if (row := connection.execute(query.limit(1)).first()) else None


def updates_after(connection: Connection, key: int, seq: int) -> list[Update]:
    """The next page."""
    query = select(updates.c.seq, updates.c.body).where(updates.c.session == key, updates.c.seq > seq)
    with connection.execute(query.order_by(updates.c.seq).limit(1000), execution_options=_STREAMED) as rows:
        return [(row.seq, row.body) for row in _within(rows, PAGE_BYTES)]


def _within(rows: Iterable[AnyRow], budget: int) -> Iterator[AnyRow]:
    for row in rows:
        yield row
        budget -= sum(len(value) for value in row if isinstance(value, bytes))
        if budget <= 0:
            return


def _session(row: AnyRow) -> StoredSession:
    state = json.decode(row.state, SessionState)
    return StoredSession(
        row.key, row.owner, row.id, row.workspace, state, row.busy, row.updated_at, row.last_seq or 0
    )


def _turn(row: AnyRow) -> StoredTurn:
    result = None if row.result is None else json.decode(row.result, Result)
    return StoredTurn(row.number, json.decode(row.request, Request), result)
