"""What each request does to an operation. These run inside a transaction, after `rows.expire_txn`.

One that raises `HtbpError` has written nothing, so the others in its transaction go ahead.
"""

from collections.abc import Callable
from secrets import token_urlsafe

from sqlalchemy import Connection

from xwbridge.access.keys import Key
from xwbridge.nodes.device.mailbox import rows
from xwbridge.nodes.device.mailbox.rows import Operation
from xwbridge.nodes.device.mailbox.shapes import Completion, OfLease, OfOperation
from xwbridge.nodes.device.mailbox.states import TRANSITIONS, Event
from xwbridge.tree.errors import HtbpError, conflict, not_found

MAX_OPEN = 1000

#: Raises `HtbpError` unless the key may register at the path. It only reads, so any thread may ask.
Permit = Callable[[Key, str], object]


def enqueue(connection: Connection, now: float, new: Operation) -> Operation:
    """The new operation, or the earlier one with its idempotency key."""
    if new.idempotency and (earlier := rows.earlier_txn(connection, new.idempotency)):
        return earlier
    if rows.count_open_txn(connection, new.device_id) >= MAX_OPEN:
        raise HtbpError("rate_limited", f"This device has {MAX_OPEN} open operations", retryable=True)
    rows.insert_txn(connection, new)
    return new


def get(connection: Connection, now: float, key: Key, which: OfOperation) -> Operation:
    operation = _find(connection, which)
    if operation.owner != key.owner and not key.may("admin", operation.target_path):
        raise _absent()
    return operation


def cancel(connection: Connection, now: float, key: Key, which: OfOperation) -> Operation:
    operation = get(connection, now, key, which)
    if (operation.state, "cancel") not in TRANSITIONS or operation.cancel_requested_at is not None:
        return operation
    return rows.advance_txn(connection, operation, "cancel", now, cancel_requested_at=now)


def claim(
    connection: Connection, now: float, key: Key, device_id: str, permit: Permit, lease_seconds: float
) -> Operation | None:
    refusals: dict[str, HtbpError] = {}
    while operation := rows.claimable_txn(connection, device_id, key.id, now, refusals.keys()):
        try:
            permit(key, operation.mount_path)
        except HtbpError as refusal:
            refusals[operation.mount_path] = refusal  # What waits at its other mounts still goes ahead.
            continue
        return rows.advance_txn(
            connection,
            operation,
            "reclaim" if operation.lease_id else "claim",
            now,
            attempt=operation.attempt + 1,
            lease_id=token_urlsafe(18),
            lease_until=min(now + lease_seconds, operation.expires_at),
        )
    for error in refusals.values():
        raise error
    return None


def renew(
    connection: Connection, now: float, key: Key, lease: OfLease, permit: Permit, lease_seconds: float
) -> Operation:
    operation = _leased(connection, key, lease, permit)
    until = min(now + lease_seconds, operation.expires_at)
    return _advance_under_lease(connection, operation, "renew", now, lease_until=until)


def complete(
    connection: Connection, now: float, key: Key, done: Completion, permit: Permit, outcome: bytes
) -> Operation:
    """The operation as it has ended, which may be by an earlier completion under this lease."""
    operation = _leased(connection, key, done, permit)
    if operation.outcome is not None:
        return operation
    return _advance_under_lease(connection, operation, done.outcome, now, outcome=outcome)


def _leased(connection: Connection, key: Key, lease: OfLease, permit: Permit) -> Operation:
    operation = _find(connection, lease)
    if (operation.device_key_id, operation.lease_id) != (key.id, lease.lease_id):
        raise conflict("This lease was superseded, or is another key's")
    permit(key, operation.mount_path)
    return operation


def _advance_under_lease(
    connection: Connection, operation: Operation, event: Event, now: float, **changes: object
) -> Operation:
    if (operation.state, event) not in TRANSITIONS or (operation.lease_until or 0) <= now:
        raise conflict(f"This lease has ended; the operation is {operation.state}")
    return rows.advance_txn(connection, operation, event, now, **changes)


def _find(connection: Connection, which: OfOperation) -> Operation:
    operation = rows.get_txn(connection, which.operation_id)
    if operation is None or operation.device_id != which.device_id:
        raise _absent()
    return operation


def _absent() -> HtbpError:
    return not_found("There is no such operation, or it belongs to another owner")
