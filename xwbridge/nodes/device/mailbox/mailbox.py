"""The mailbox as callers and devices use it. Whatever it answers is on disk."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from secrets import token_hex, token_urlsafe
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
from attrs import frozen
from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from xwbridge.access.keys import Key
from xwbridge.access.vault import Vault
from xwbridge.nodes.device.frames import Caller
from xwbridge.nodes.device.mailbox import rows, shapes, steps
from xwbridge.nodes.device.mailbox.rows import Operation
from xwbridge.nodes.device.mailbox.sealed import context
from xwbridge.nodes.device.mailbox.shapes import MAX_PAYLOAD_BYTES, Outcome, Status
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.workers import Batcher
from xwbridge.tree.commands import Arguments
from xwbridge.tree.errors import HtbpError, conflict, parse, unavailable
from xwbridge.tree.node import DeviceMark
from xwbridge.tree.paging import Page, Pager
from xwbridge.wire import json
from xwbridge.wire.shapes import timestamp

P = ParamSpec("P")
T = TypeVar("T")
_Step = Callable[[Connection, float], Any]

KEEP_SECONDS = 7 * 86400
_ATTEMPTS = 5


@frozen
class Letter:
    """A call that is to be queued."""

    device: DeviceMark
    #: The key that registered the node. No other can claim the operation.
    device_key_id: str
    target_path: str
    #: As in a call frame.
    path: str
    arguments: Arguments
    caller: Key
    ttl_seconds: int
    idempotency_key: str | None

    @property
    def idempotency(self) -> str | None:
        scope = (self.caller.owner, self.device.id, self.target_path, self.idempotency_key)
        return hashlib.sha256(json.encode(scope)).hexdigest() if self.idempotency_key else None


class Mailbox:
    """Every method raises `HtbpError` or `StorageFailure`."""

    def __init__(self, clock: Any, database: Database, vault: Vault, lease_seconds: float) -> None:
        self._clock, self._database, self._lease_seconds = clock, database, lease_seconds
        self._ring, self._pager = vault.encryption, Pager(vault)
        self._batcher = Batcher[_Step, Any](clock, lambda batch: Deferred.fromCoroutine(self._commit(batch)))

    async def holds(self, letter: Letter) -> bool:
        """Whether an operation with its idempotency key exists."""
        id = letter.idempotency
        return bool(id and await self._step(lambda connection, now: rows.earlier_txn(connection, id)))

    async def enqueue(self, letter: Letter) -> Status:
        if self._database.shortage and not await self.holds(letter):
            raise StorageFailure(self._database.shortage)
        arguments = _within_limit(json.encode(letter.arguments), "arguments")
        id, now, fingerprint = f"dop_{token_urlsafe(18)}", self._clock.seconds(), b""
        if letter.idempotency_key:
            fingerprint = _digest(json.encode((letter.arguments, letter.ttl_seconds, letter.device_key_id)))
        new = Operation(
            id=id,
            device_id=letter.device.id,
            device_key_id=letter.device_key_id,
            mount_path=letter.device.mount_path,
            target_path=letter.target_path,
            path=letter.path,
            caller_key_id=letter.caller.id,
            owner=letter.caller.account,  # It outlasts an agent's key, and someone must be able to cancel it.
            trace_id=token_hex(16),
            idempotency=letter.idempotency,
            created_at=now,
            updated_at=now,
            expires_at=now + letter.ttl_seconds,
            fingerprint=self._seal(id, "fingerprint", fingerprint) if fingerprint else None,
            arguments=self._seal(id, "arguments", arguments),
        )
        stored = await self._step(steps.enqueue, new)
        if stored is not new and self._unseal(stored, "fingerprint") != fingerprint:
            raise conflict("This idempotency key was used with other arguments, TTL or device key")
        return self._status(stored)

    async def get(self, key: Key, which: shapes.OfOperation) -> Status:
        return self._status(await self._step(steps.get, key, which))

    async def cancel(self, key: Key, which: shapes.OfOperation) -> Status:
        return self._status(await self._step(steps.cancel, key, which))

    async def list(self, key: Key, asked: shapes.ListOperations) -> Page[Status]:
        device, states, administers = asked.device_id, asked.opts.states, partial(key.may, "admin")
        await self._step(lambda connection, now: None)  # What is overdue expires first.
        return await self._pager.newest_first(
            f"operations {device} {sorted(states or ())}",
            asked.opts,
            lambda before, count: self._database.read(
                rows.list_txn, device, key.owner, administers, states, before, count
            ),
            self._status,
        )

    async def claim(self, permit: steps.Permit, key: Key, asked: shapes.Claim) -> shapes.Claimed:
        operation = await self._step(steps.claim, key, asked.device_id, permit, self._lease_seconds)
        assignment = self._assignment(operation) if operation else None
        return shapes.Claimed(timestamp(self._clock.seconds()), assignment)

    async def renew(self, permit: steps.Permit, key: Key, lease: shapes.OfLease) -> shapes.Renewed:
        operation = await self._step(steps.renew, key, lease, permit, self._lease_seconds)
        until, cancelled = timestamp(operation.lease_until or 0), _when(operation.cancel_requested_at)
        return shapes.Renewed(timestamp(self._clock.seconds()), until, cancelled)

    async def complete(self, permit: steps.Permit, key: Key, done: shapes.Completion) -> Status:
        _within_limit(bytes(done.result), "result")
        outcome = json.encode(Outcome(done.outcome, done.result, done.error))
        sealed = self._seal(done.operation_id, "outcome", outcome)
        operation = await self._step(steps.complete, key, done, permit, sealed)
        if operation.outcome != sealed and _digest(self._unseal(operation, "outcome")) != _digest(outcome):
            raise conflict("This operation was completed with another outcome")
        return self._status(operation)

    def clean_up(self) -> Deferred[Any]:
        cleaning = self._step(lambda connection, now: rows.forget_txn(connection, now - KEEP_SECONDS))
        return cleaning.addErrback(lambda failure: failure.trap(StorageFailure))  # It has been logged.

    def _step(
        self, step: Callable[Concatenate[Connection, float, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Deferred[T]:
        return self._batcher.submit(lambda connection, now: step(connection, now, *args, **kwargs))

    async def _commit(self, batch: Sequence[_Step]) -> Sequence[Any]:
        for _ in range(_ATTEMPTS):
            with suppress(rows.Overtaken, IntegrityError):
                return await self._database.write(_run_txn, self._clock.seconds, batch)
        raise StorageFailure("other writers kept changing the same operations")

    def _seal(self, id: str, column: str, plain: bytes) -> bytes:
        return self._ring.encrypt(context(id, column), plain)

    def _unseal(self, operation: Operation, column: str) -> bytes:
        plain = self._ring.decrypt(context(operation.id, column), getattr(operation, column))
        if plain is None:
            raise unavailable(f"{operation.id} cannot be decrypted with the bridge's keys")
        return plain

    def _assignment(self, operation: Operation) -> shapes.Assignment:
        return shapes.Assignment(
            **_identity(operation),
            path=operation.path,
            arguments=json.decode(self._unseal(operation, "arguments"), Arguments),
            lease_id=operation.lease_id or "",
            lease_until=timestamp(operation.lease_until or 0),
        )

    def _status(self, operation: Operation) -> Status:
        state = operation.state
        outcome = json.decode(self._unseal(operation, "outcome"), Outcome) if operation.outcome else None
        return Status(
            **_identity(operation),
            device_id=operation.device_id,
            mount_path=operation.mount_path,
            state=state,
            execution_may_have_occurred=operation.attempt > 0 and state in ("expired", "result_unknown"),
            updated_at=timestamp(operation.updated_at),
            lease_until=_when(operation.lease_until) if state == "claimed" else None,
            terminal_at=_when(operation.terminal_at),
            result=(outcome and outcome.result) or None,
            error=outcome.error if outcome else None,
        )


def _run_txn(connection: Connection, clock: Callable[[], float], batch: Sequence[_Step]) -> list[object]:
    rows.expire_txn(connection, now := clock())
    outcomes = []
    for step in batch:
        try:
            outcomes.append(step(connection, now))
        except HtbpError:
            outcomes.append(Failure())
    return outcomes


def _identity(operation: Operation) -> dict[str, Any]:
    """What both a caller and the device are told."""
    return {
        "operation_id": operation.id,
        "command_id": operation.id,
        "target_path": operation.target_path,
        "caller": Caller(operation.caller_key_id, operation.owner),
        "trace_id": operation.trace_id,
        "attempt": operation.attempt,
        "created_at": timestamp(operation.created_at),
        "expires_at": timestamp(operation.expires_at),
        "cancel_requested_at": _when(operation.cancel_requested_at),
    }


def _when(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(seconds)


def _within_limit(payload: bytes, what: str) -> bytes:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise HtbpError(
            "rate_limited", f"An operation's {what} may have at most {MAX_PAYLOAD_BYTES >> 10} KiB"
        )
    return payload


def _digest(value: bytes) -> bytes:
    """The same for JSON that differs only in spacing and in the order of keys."""
    return hashlib.sha256(msgspec.json.encode(parse(value, object), order="sorted")).digest()
