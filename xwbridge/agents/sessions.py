"""All sessions: finds them, brings them back after a restart, and drains them before one."""

import os
from collections import OrderedDict
from weakref import WeakValueDictionary

from twisted.application.service import Service
from twisted.internet.defer import Deferred, DeferredList
from twisted.internet.task import deferLater
from twisted.logger import Logger

from xwbridge.agents import history, workspaces
from xwbridge.agents.artifacts import Artifacts
from xwbridge.agents.feed import Feed, Merger
from xwbridge.agents.history import StoredSession
from xwbridge.agents.journal import Journal
from xwbridge.agents.provider import CANCEL_GRACE_SECONDS, Attachment
from xwbridge.agents.records import Request, SessionState
from xwbridge.agents.runner import Runner
from xwbridge.agents.session import INTERRUPTED, Refused, Session, Timeouts, restarting
from xwbridge.agents.turn import Phase, Turn
from xwbridge.storage.database import Database
from xwbridge.storage.workers import Batcher
from xwbridge.wire.waiting import Latch, spawn

#: An owner and their id for a session.
Name = tuple[str, str]

MAX_BUSY_SESSIONS = 4096
CACHED_IDLE_SESSIONS = 1024
LEFT_UPSTREAM = "The bridge is restarting. The agent goes on with this turn; attach later for its result."

log = Logger()


class Sessions(Service):
    def __init__(
        self,
        database: Database,
        runner: Runner,
        artifacts: Artifacts,
        timeouts: Timeouts,
        drain_seconds: float,
    ) -> None:
        self._clock, self._database, self._runner, self._artifacts = runner.clock, database, runner, artifacts
        self._timeouts, self._drain_seconds = timeouts, drain_seconds
        self._journal, self._merger = Journal(self._clock, database), Merger(self._clock)
        self._lookups: Batcher[Name, StoredSession | None] = Batcher(
            self._clock, lambda names: database.read(history.find_sessions, names)
        )
        # While anything refers to a session, it is the only object for that name.
        self._known: WeakValueDictionary[Name, Session] = WeakValueDictionary()
        self._recent: OrderedDict[Session, None] = OrderedDict()
        self._busy: dict[Session, None] = {}
        self._recovered: Latch[None] = Latch()
        self._last_key = 0

    def startService(self) -> None:
        super().startService()
        spawn(self._recover()).addBoth(self._recovered.fire)

    def stopService(self) -> Deferred[None]:
        super().stopService()
        return Deferred.fromCoroutine(self._drain())

    async def find(self, owner: str, session_id: str) -> Session | None:
        session = await self._load((owner, session_id))
        return None if session is None or session.closed else session

    async def open(self, owner: str, session_id: str, thread_id: str) -> Session:
        """The session, which is new if it was unknown. It is stored with its first turn."""
        workspace = workspaces.name_for(owner, thread_id)
        session = await self._load((owner, session_id))
        while session and session.closed:
            closed = session
            await closed.close()
            session = latest if (latest := self._known.get((owner, session_id))) is not closed else None
        if session:
            if not session.state.turns:  # The request that opened it was refused.
                session.state.thread_id, session.workspace_name = thread_id, workspace
            return session
        # Keys rise with time, so that new rows go at the end of each table.
        stamp = int(self._clock.seconds() * 1000) << 20 | int.from_bytes(os.urandom(2))
        self._last_key = key = max(stamp, self._last_key + 1)
        return self._adopt(StoredSession(key, owner, session_id, workspace, SessionState(thread_id)))

    def submit(self, session: Session, request: Request, attachments: list[Attachment]) -> Turn:
        if not self.running:
            raise restarting()
        if session.closed:
            raise Refused("The session has just been closed", "SESSION_CLOSED")
        if len(self._busy) >= MAX_BUSY_SESSIONS and session not in self._busy:
            raise Refused(f"The bridge already runs {MAX_BUSY_SESSIONS} turns, its limit", "BRIDGE_BUSY")
        self._busy[session] = None
        return session.submit(request, attachments)

    def loaded(self, owner: str, session_id: str) -> Session | None:
        return self._known.get((owner, session_id))

    def holding(self, approval_id: str) -> Session | None:
        """Whoever's session it is."""
        return next((session for session in self._busy if approval_id in session.approvals.pending), None)

    def is_using(self, workspace_name: str) -> bool:
        return any(session.workspace_name == workspace_name for session in self._busy)

    async def _load(self, name: Name, *, recovering: bool = False) -> Session | None:
        if not (recovering or self._recovered.fired):
            await self._recovered.wait()
        if session := self._known.get(name):
            return session
        stored = await self._lookups.submit(name)
        # Another request may have got there first.
        return self._known.get(name) or (self._adopt(stored) if stored else None)

    def _adopt(self, stored: StoredSession) -> Session:
        feed = Feed(stored.key, stored.last_seq, self._database, self._journal, self._merger)
        session = Session(stored, feed, self._runner, self._artifacts, self._timeouts, self._on_idle)
        self._known[stored.owner, stored.id] = session
        self._keep(session)
        return session

    def _on_idle(self, session: Session) -> None:
        del self._busy[session]
        self._keep(session)

    def _keep(self, session: Session) -> None:
        self._recent[session] = None
        self._recent.move_to_end(session)
        if len(self._recent) > CACHED_IDLE_SESSIONS:
            self._recent.popitem(last=False)

    async def _recover(self) -> None:
        names = await self._database.read(history.busy_sessions)
        if names:
            log.info("Taking up {count} sessions that were cut off", count=len(names))
        await DeferredList([spawn(self._recover_one(name)) for name in names])

    async def _recover_one(self, name: Name) -> None:
        session = await self._load(name, recovering=True)
        if session and (unfinished := await self._database.read(history.unfinished_turns, session.key)):
            self._busy[session] = None
            await session.recover(unfinished)

    async def _drain(self) -> None:
        await self._recovered.wait()
        for turn in self._turns():
            if (
                turn.phase is Phase.QUEUED or turn.questions
            ):  # Nobody can reach us to answer a question any more.
                self._let_go(turn)
        if running := self._turns():
            log.info(
                "Waiting up to {limit:g} s for {count} turns", limit=self._drain_seconds, count=len(running)
            )
            await self._wait_for_turns(self._drain_seconds)
        for turn in self._turns():
            self._let_go(turn)
        await self._wait_for_turns(CANCEL_GRACE_SECONDS)
        await deferLater(self._clock, 0.05)  # For the last results to reach their sockets.

    def _turns(self) -> list[Turn]:
        return [turn for session in self._busy for turn in reversed(session.queue) if not turn.ended.fired]

    def _let_go(self, turn: Turn) -> None:
        provider = self._runner.providers.get(turn.request.provider)
        if provider and provider.outlives_daemon and turn.phase is Phase.RUNNING and not turn.request.team:
            turn.stop("running", LEFT_UPSTREAM, "RESTARTING")
        else:
            turn.stop("interrupted", INTERRUPTED, "INTERRUPTED")

    async def _wait_for_turns(self, seconds: float) -> None:
        # The timeout cancels each wait, and the list then fires as usual.
        waits = [turn.ended.wait() for turn in self._turns()]
        await DeferredList(waits, consumeErrors=True).addTimeout(seconds, self._clock)
