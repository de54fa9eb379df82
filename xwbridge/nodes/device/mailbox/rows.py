"""Operations in the database, which holds the only truth about them."""

from collections.abc import Callable, Collection
from typing import Any

from attrs import asdict, evolve, frozen
from sqlalchemy import Connection, Executable, bindparam, case, func, null, or_, select, tuple_

from xwbridge.nodes.device.mailbox.states import FIRST, OPEN, TRANSITIONS, Event, State
from xwbridge.storage import bulk
from xwbridge.storage.schema.devices import operations


class Overtaken(Exception):
    """Another process changed the operation first. The transaction is to be run again."""


@frozen(kw_only=True)
class Operation:
    """A row of `operations`, in the order of its columns."""

    id: str
    revision: int = 0
    device_id: str
    device_key_id: str
    mount_path: str
    target_path: str
    path: str
    caller_key_id: str
    owner: str
    trace_id: str
    idempotency: str | None
    state: State = FIRST
    attempt: int = 0
    created_at: float
    updated_at: float
    expires_at: float
    lease_id: str | None = None
    lease_until: float | None = None
    cancel_requested_at: float | None = None
    terminal_at: float | None = None
    fingerprint: bytes | None = None
    arguments: bytes | None = None
    outcome: bytes | None = None


_c = operations.c
_NOW = bindparam("now", type_=_c.expires_at.type)
_OPEN_FOR_DEVICE = (_c.device_id == bindparam("device"), _c.terminal_at.is_(None))

# Built once: that costs several times more than running them.
_BY_ID = select(operations).where(_c.id == bindparam("id"))
_BY_IDEMPOTENCY = select(operations).where(_c.idempotency == bindparam("idempotency"))
_COUNT_OPEN = select(func.count()).where(*_OPEN_FOR_DEVICE)
_CLAIMABLE = (
    select(operations)
    .where(*_OPEN_FOR_DEVICE, _c.device_key_id == bindparam("key"))
    .where(or_(_c.lease_until.is_(None), _c.lease_until <= _NOW))
    .order_by(_c.created_at)
    .limit(1)
)
_CHANGE = operations.update().where(_c.id == bindparam("which"), _c.revision == bindparam("read"))
_EXPIRE = (
    operations.update()
    .where(_c.terminal_at.is_(None), _c.expires_at <= _NOW)
    .values(
        state=case({state: TRANSITIONS[state, "expire"] for state in sorted(OPEN)}, value=_c.state),
        revision=_c.revision + 1,
        terminal_at=_c.expires_at,
        updated_at=_c.expires_at,
        arguments=null(),
    )
)


def insert_txn(connection: Connection, operation: Operation) -> None:
    bulk.insert(connection, operations, [tuple(asdict(operation, recurse=False).values())])


def get_txn(connection: Connection, id: str) -> Operation | None:
    return _first(connection, _BY_ID, id=id)


def earlier_txn(connection: Connection, idempotency: str) -> Operation | None:
    return _first(connection, _BY_IDEMPOTENCY, idempotency=idempotency)


def count_open_txn(connection: Connection, device_id: str) -> int:
    return int(connection.scalar(_COUNT_OPEN, {"device": device_id}) or 0)


def claimable_txn(
    connection: Connection, device_id: str, key_id: str, now: float, except_mounts: Collection[str]
) -> Operation | None:
    """The oldest that is queued, or whose lease has lapsed."""
    query = _CLAIMABLE.where(_c.mount_path.not_in(except_mounts)) if except_mounts else _CLAIMABLE
    return _first(connection, query, device=device_id, key=key_id, now=now)


def advance_txn(
    connection: Connection, old: Operation, event: Event, now: float, **changes: Any
) -> Operation:
    """Apply an event that the operation's state allows."""
    state = TRANSITIONS[old.state, event]
    changes |= {"state": state, "revision": old.revision + 1, "updated_at": now}
    if state not in OPEN:
        changes |= {"terminal_at": now, "arguments": None}
    if not connection.execute(_CHANGE, {"which": old.id, "read": old.revision, **changes}).rowcount:
        raise Overtaken
    return evolve(old, **changes)


def expire_txn(connection: Connection, now: float) -> None:
    connection.execute(_EXPIRE, {"now": now})


def forget_txn(connection: Connection, ended_before: float) -> None:
    connection.execute(operations.delete().where(_c.terminal_at < ended_before))


def list_txn(
    connection: Connection,
    device_id: str,
    owner: str,
    administers: Callable[[str], bool],
    states: Collection[State] | None,
    before: tuple[float, str] | None,
    limit: int,
) -> list[Operation]:
    """Newest first and without payloads: the owner's, and anyone's whose target `administers` accepts."""
    targets = connection.scalars(select(_c.target_path).where(_c.device_id == device_id).distinct())
    visible = or_(_c.owner == owner, _c.target_path.in_([path for path in targets if administers(path)]))
    columns = [column for column in _c if column.name not in ("fingerprint", "arguments", "outcome")]
    query = select(*columns).where(_c.device_id == device_id, visible)
    if states:
        query = query.where(_c.state.in_(states))
    if before:
        query = query.where(tuple_(_c.created_at, _c.id) < before)
    found = connection.execute(query.order_by(_c.created_at.desc(), _c.id.desc()).limit(limit))
    return [Operation(**row._asdict()) for row in found]


def _first(connection: Connection, query: Executable, **parameters: object) -> Operation | None:
    row = connection.execute(query, parameters).first()
    return Operation(**row._asdict()) if row else None
