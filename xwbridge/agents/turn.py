"""One turn: its request, its result as that takes shape, and the ways it can end."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from twisted.internet.defer import CancelledError, Deferred, succeed

from xwbridge.agents import approvals
from xwbridge.agents.approvals import Approvals, Held, Resolved
from xwbridge.agents.feed import Feed, origin_of
from xwbridge.agents.provider import Attachment, Permission
from xwbridge.agents.records import Request, Result, SessionState, Status
from xwbridge.agents.workspaces import Workspace
from xwbridge.wire.waiting import Latch

MAX_NOTICES = 20


class StatusUpdate(Struct, tag_field="type", tag="status"):
    event: Literal["queued", "started"] | Status


def turn_id(session_key: int, number: int) -> str:
    return f"{session_key:x}-{number}"


def summary_of(what: str) -> str:
    """The start of a command or title, for a notice."""
    line = " ".join(what[:400].split())
    return line if len(line) <= 200 else f"{line[:200]}…"


class Turn:
    def __init__(
        self,
        session_key: int,
        number: int,
        request: Request,
        state: SessionState,
        feed: Feed,
        desk: Approvals,
        attachments: Sequence[Attachment] = (),
    ) -> None:
        self.session_key, self.number, self.request, self.attachments = (
            session_key,
            number,
            request,
            attachments,
        )
        self.state, self.feed, self._desk = state, feed, desk
        self.id = turn_id(session_key, number)
        self.origin = origin_of(self.id)
        self.result = Result()
        self.workspace: Workspace | None = None
        #: The answer as it was streamed.
        self.chunks: list[str] = []
        #: Whether an earlier daemon sent it to the agent.
        self.rejoining = False
        self.is_queued = False
        #: How many clients are waiting for it, and whether a later turn is.
        self.followers = 0
        self.superseded = False
        #: False if the request could not be written; and whether its result has been sent to be.
        self.stored, self.concluded = True, False
        # In this order: the outcome is decided, the result is on disk, the agent has stopped.
        self.stopping: Latch[None] = Latch()
        self.ended: Latch[Result] = Latch()
        self.gone: Latch[None] = Latch()
        self._granted = request.granted
        self._news: Latch[None] = Latch()

    @property
    def text(self) -> str:
        return "".join(self.chunks)

    @property
    def questions(self) -> list[Held]:
        return [held for held in self._desk.pending.values() if held.origin.startswith(self.origin)]

    @property
    def is_left_upstream(self) -> bool:
        """Whether this daemon has let go of it, for the next one to pick up."""
        return self.stopping.fired and self.result.status == "running"

    @property
    def is_abandoned(self) -> bool:
        """Whether a question would hold up later turns with nobody there to see it."""
        return self.superseded and not self.followers and not self.request.can_approve

    def stop(self, status: Status | Literal["running"], error: str = "", code: str = "") -> None:
        """Decide the outcome. Only the first call counts."""
        if not self.stopping.fired:
            self.result.status, self.result.error, self.result.code = status, error, code
            self.stopping.fire(None)

    def end(self) -> None:
        self.ended.fire(self.result)
        self._wake()

    def notice(self, text: str) -> None:
        if text not in self.result.notices and len(self.result.notices) < MAX_NOTICES:
            self.result.notices.append(text)

    async def news(self, *, questions: bool) -> Held | Result:
        """The result, or with `questions` the first open one if that comes sooner."""
        while not self.ended.fired:
            if questions and not self.stopping.fired and (held := self.questions):
                return held[0]
            await self._news.wait()
        return self.ended.value

    def ask_person(self, origin: bytes, permission: Permission) -> Deferred[bool]:
        if self.stopping.fired:
            raise CancelledError
        if self.request.full_access or self.state.always_allow:
            return succeed(True)
        if self._granted == approvals.fingerprint(permission):
            self._granted = ""
            return succeed(True)
        if self.is_abandoned or len(self._desk.pending) >= approvals.MAX_PENDING:
            return succeed(self._heed(Resolved("", "deny", "superseded"), permission))
        verdict = self._desk.hold(origin, permission).verdict.addCallback(self._heed, permission)
        self._wake()
        return verdict

    def _heed(self, resolved: Resolved, permission: Permission) -> bool:
        if resolved.decision == "deny":
            why = (
                "Nobody approved this in time, so it was denied" if resolved.reason == "expired" else "Denied"
            )
            self.notice(f"{why}: {summary_of(permission.command or permission.title)}")
        return resolved.decision != "deny"

    def _wake(self) -> None:
        news, self._news = self._news, Latch()
        news.fire(None)
