"""Questions that wait for a person. Each is answered once, and silence means no."""

import hashlib
import re
import secrets
from collections.abc import Callable
from typing import Any, Literal

from attrs import define
from msgspec import Struct
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall

from xwbridge.agents.feed import Feed
from xwbridge.agents.history import Update
from xwbridge.agents.provider import Permission
from xwbridge.agents.records import Approval, Decision, SessionState
from xwbridge.wire import json
from xwbridge.wire.shapes import timestamp

MAX_PENDING = 64

Reason = Literal["answered", "expired", "withdrawn", "superseded"]


class Resolved(Struct, tag_field="type", tag="approval_resolved", rename="camel"):
    approval_id: str
    decision: Decision
    reason: Reason


@define
class Held:
    approval: Approval
    fingerprint: str
    origin: bytes
    update: Update
    verdict: Deferred[Resolved]
    expiry: IDelayedCall
    #: Stores the updates that were just added, with the session's state.
    save: Callable[[], None]


def fingerprint(permission: Permission) -> str:
    """The same for two requests to do the same thing."""
    what = permission.kind, permission.command or permission.title, permission.diff, permission.paths
    return hashlib.sha256(json.encode(what)).hexdigest()


def session_key_in(approval_id: str) -> int | None:
    """An admin may answer another owner's question, so its id says whose it is."""
    match = re.fullmatch(r"apr_([0-7]?[0-9a-f]{1,15})_[0-9a-f]+", approval_id)
    return int(match[1], 16) if match else None


class Approvals:
    """Those of one session."""

    def __init__(self, clock: Any, session_key: int, feed: Feed, state: SessionState, timeout: float) -> None:
        self.pending: dict[str, Held] = {}
        self._prefix = f"apr_{session_key:x}_"
        self._clock, self._feed, self._state, self._timeout = clock, feed, state, timeout

    def hold(self, origin: bytes, permission: Permission, save: Callable[[], None]) -> Held:
        """Cancelling the verdict withdraws the question."""
        seconds = min(self._timeout, permission.patience or self._timeout)
        approval = Approval(
            approval_id := self._prefix + secrets.token_hex(8),
            permission.kind,
            permission.title,
            timestamp(self._clock.seconds() + seconds),
            permission.command,
            permission.diff,
            permission.paths,
        )

        def withdraw(_: object) -> None:
            self._take(Resolved(approval_id, "deny", "withdrawn"))

        self.pending[approval_id] = held = Held(
            approval,
            fingerprint(permission),
            origin,
            self._feed.add(origin, approval),
            Deferred(withdraw),
            self._clock.callLater(seconds, self._resolve, Resolved(approval_id, "deny", "expired")),
            save,
        )
        save()
        return held

    def answer(self, approval_id: str, decision: Decision) -> bool:
        """False if it is no longer open. `always` also answers the others, and all later ones."""
        if approval_id not in self.pending:
            return False
        self._state.always_allow |= decision == "always"
        for answered in list(self.pending) if decision == "always" else [approval_id]:
            held, question = self.pending.get(answered), self._state.question
            if held and question and question.fingerprint == held.fingerprint:
                question.answered = True
            self._resolve(Resolved(answered, decision, "answered"))
        return True

    def deny_all(self) -> None:
        for approval_id in list(self.pending):
            self._resolve(Resolved(approval_id, "deny", "superseded"))

    def forget_all(self) -> None:
        """Leave the agents' requests unanswered, for the next daemon to hold."""
        while self.pending:
            self.pending.popitem()[1].expiry.cancel()

    def _resolve(self, resolved: Resolved) -> None:
        if held := self._take(resolved):
            held.verdict.callback(resolved)

    def _take(self, resolved: Resolved) -> Held | None:
        if held := self.pending.pop(resolved.approval_id, None):
            if held.expiry.active():
                held.expiry.cancel()
            self._feed.add(held.origin, resolved)
            held.save()
        return held
