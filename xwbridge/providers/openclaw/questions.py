"""A task's commands that wait for approval on the gateway."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from twisted.internet.defer import CancelledError, Deferred

from xwbridge.agents.provider import Permission, Progress, TaskLost
from xwbridge.providers.openclaw.connection import Connection, Refused
from xwbridge.providers.openclaw.shapes import Approval
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.jsonrpc import Empty
from xwbridge.wire.pending import NoAnswer
from xwbridge.wire.waiting import Latch, spawn


class Questions:
    def __init__(self, key: str, progress: Progress, connected: Callable[[], Awaitable[Connection]]) -> None:
        self._key, self._progress, self._connected = key, progress, connected
        self._asking: dict[str, Deferred[Any]] = {}
        self._seen: set[str] = set()
        #: For each command whose run went on without it: the run that will report on it, if allowed.
        self._deferred: deque[Latch[str]] = deque()

    def requested(self, approval: Approval) -> None:
        if approval.id not in self._seen:
            self._seen.add(approval.id)
            spawn(self._settle(approval))

    def resolved(self, approval_id: str) -> None:
        """Someone has answered on the gateway's side, or the question has expired."""
        if asking := self._asking.get(approval_id):
            asking.cancel()

    async def catch_up(self, connection: Connection) -> None:
        """Ask what the gateway asked while we were away, and withdraw what it no longer does."""
        if not connection.has_scope("operator.approvals"):
            return
        known = set(self._asking)
        pending = await connection.call("exec.approval.list", {}, list[Approval])
        for approval_id in known - {approval.id for approval in pending}:
            self.resolved(approval_id)
        for approval in pending:
            if approval.request.session_key == self._key:
                self.requested(approval)

    async def next_follow_up(self) -> str:
        """Under protocol 3 a run ends without waiting, and an allowed command gets a run of its own."""
        while self._deferred:
            if run_id := await self._deferred.popleft().wait():
                return run_id
        return ""

    async def _settle(self, approval: Approval) -> None:
        follow_up: Latch[str] = Latch()
        if approval.request.run_id is None:
            self._deferred.append(follow_up)
        allowed = await self._ask(approval)
        delivered = await self._answer(approval.id, "allow-once" if allowed else "deny")
        follow_up.fire(f"exec-approval-followup:{approval.id}" if allowed and delivered else "")

    async def _ask(self, approval: Approval) -> bool:
        permission = Permission(
            kind="execute",
            title="Run a command",
            command=approval.request.command,
            patience=(approval.expires_at_ms - approval.created_at_ms) / 1000 or None,
        )
        self._asking[approval.id] = asking = self._progress.ask(permission)
        try:
            return await asking
        except CancelledError:
            return False
        finally:
            del self._asking[approval.id]

    async def _answer(self, approval_id: str, decision: str) -> bool:
        # A refusal means that the question is no longer open.
        with suppress(Refused, NoAnswer, TaskLost):
            while True:
                connection = await self._connected()
                with suppress(Disconnected):
                    await connection.call(
                        "exec.approval.resolve", {"id": approval_id, "decision": decision}, Empty
                    )
                    return True
        return False
