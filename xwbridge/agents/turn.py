"""One turn: its request, its result as that takes shape, and the ways it can end."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Literal, Protocol

from msgspec import Struct
from twisted.internet.defer import CancelledError, Deferred, succeed
from twisted.python.failure import Failure

from xwbridge.agents import approvals
from xwbridge.agents.approvals import Approvals, Held, Resolved
from xwbridge.agents.feed import Feed, origin_of
from xwbridge.agents.provider import Attachment, Permission
from xwbridge.agents.records import Request, Result, SessionState, Status
from xwbridge.agents.workspaces import Workspace
from xwbridge.wire.tasks import ToolServerParams
from xwbridge.wire.waiting import Latch

MAX_NOTICES = 20


class Phase(Enum):
    QUEUED = auto()
    RUNNING = auto()
    #: Its outcome is decided, and its files are being collected.
    STOPPED = auto()
    #: Its result has gone to storage.
    CONCLUDED = auto()
    #: This daemon is stopping, and has left it to go on upstream for the next one to pick up.
    LEFT = auto()


class StatusUpdate(Struct, tag_field="type", tag="status"):
    event: Literal["queued", "started"] | Status


class Host(Protocol):
    """What a turn needs of its session."""

    key: int
    owner: str
    id: str
    workspace_name: str
    state: SessionState
    feed: Feed
    approvals: Approvals

    def save(self) -> Deferred[None]: ...

    def save_later(self) -> None: ...


def turn_id(session_key: int, number: int) -> str:
    return f"{session_key:x}-{number}"


class Turn:
    def __init__(
        self, session: Host, number: int, request: Request, attachments: Sequence[Attachment] = ()
    ) -> None:
        self.session, self.number, self.request = session, number, request
        self.attachments = attachments
        self.id = turn_id(session.key, number)
        self.origin = origin_of(self.id)
        self.phase = Phase.QUEUED
        self.result = Result()
        self.workspace: Workspace | None = None
        #: The answer as it was streamed.
        self.chunks: list[str] = []
        self.has_spoken = False
        #: Whether an earlier daemon sent it to the agent.
        self.rejoining = False
        #: False if its request could not be written.
        self.stored = True
        #: Whether its user has moved on, so that a question would only hold up their later turns.
        self.abandoned = False
        #: The turn whose agent delegated this one. Questions go to its person.
        self.superior: Turn | None = None
        #: The tools of a bridge in front of this one. It holds a key, so it is never stored.
        self.tool_server: ToolServerParams | None = None
        #: These run when the outcome is decided, before anyone hears of it.
        self.closers: list[Callable[[], object]] = []
        #: Its request is on disk. No agent may hear of it before.
        self.accepted: Latch[None] = Latch()
        # In this order: the outcome is decided, the result is on disk, the agent has stopped.
        self.stopped: Latch[None] = Latch()
        self.ended: Latch[Result] = Latch()
        self.gone: Latch[None] = Latch()
        self._granted = request.granted
        self._news: Latch[None] = Latch()

    @property
    def text(self) -> str:
        return "".join(self.chunks)

    @property
    def is_live(self) -> bool:
        return self.phase is Phase.RUNNING or self.phase is Phase.QUEUED

    @property
    def questions(self) -> list[Held]:
        return [
            held for held in self.session.approvals.pending.values() if held.origin.startswith(self.origin)
        ]

    def on_request_written(self, failure: Failure | None) -> None:
        if failure:
            self.stored = False
            self.stop_for_storage(failure)
        else:
            self.accepted.fire(None)

    def stop(self, status: Status | Literal["running"], error: str = "", code: str = "") -> None:
        """Decide the outcome; `running` leaves the turn upstream. Only the first call counts."""
        if self.is_live:
            self.phase = Phase.LEFT if status == "running" else Phase.STOPPED
            self.result.status, self.result.error, self.result.code = status, error, code
            while self.closers:
                self.closers.pop()()
            self.stopped.fire(None)

    def stop_for_storage(self, failure: Failure) -> None:
        self.stop("failed", f"The turn was not run: {failure.value}", "STORAGE_FAILED")

    def stop_as_unwanted(self) -> None:
        self.stop("cancelled", "The turn that asked for this one is over", "CANCELLED")

    def end(self) -> None:
        self.ended.fire(self.result)
        self._wake()

    def notice(self, text: str) -> None:
        if text not in self.result.notices and len(self.result.notices) < MAX_NOTICES:
            self.result.notices.append(text)

    def when_news(self) -> Deferred[None]:
        """Fires at its next question, or at its end."""
        return self._news.wait()

    def ask_person(self, origin: bytes, permission: Permission) -> Deferred[bool]:
        desk = self.session.approvals
        if not self.is_live:
            raise CancelledError
        if self.superior:
            return self.superior.ask_person(self.superior.origin, permission)
        if self.request.full_access or self.session.state.always_allow:
            return succeed(True)
        if self._granted == approvals.fingerprint(permission):
            self._granted = ""
            return succeed(True)
        if self.abandoned or len(desk.pending) >= approvals.MAX_PENDING:
            return succeed(self._heed(Resolved("", "deny", "superseded"), permission))
        held = desk.hold(origin, permission, self.session.save_later)
        verdict = held.verdict.addCallback(self._heed, permission)
        self._wake()
        return verdict

    def _heed(self, resolved: Resolved, permission: Permission) -> bool:
        if resolved.decision == "deny":
            expired = resolved.reason == "expired"
            why = "Nobody approved this in time, so it was denied" if expired else "Denied"
            what = " ".join((permission.command or permission.title)[:400].split())
            self.notice(f"{why}: {what if len(what) <= 200 else what[:200] + '…'}")
        return resolved.decision != "deny"

    def _wake(self) -> None:
        news, self._news = self._news, Latch()
        news.fire(None)
