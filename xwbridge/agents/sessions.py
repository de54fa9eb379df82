"""All sessions: finds them, brings them back after a restart, and drains them before one."""

from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from twisted.application.service import Service
from twisted.internet.defer import Deferred, DeferredList
from twisted.internet.task import LoopingCall, deferLater
from twisted.logger import Logger

from xwbridge.agents import history, ownership, tally, workspaces
from xwbridge.agents.artifacts import Artifacts
from xwbridge.agents.feed import Feed
from xwbridge.agents.history import StoredSession
from xwbridge.agents.journal import Journal
from xwbridge.agents.names import Name, Names
from xwbridge.agents.order import Order, Place
from xwbridge.agents.ownership import Elsewhere, Numbers
from xwbridge.agents.provider import CANCEL_GRACE_SECONDS, Attachment
from xwbridge.agents.records import Request, SessionState
from xwbridge.agents.runner import Runner
from xwbridge.agents.session import INTERRUPTED, Refused, Session, Timeouts, restarting
from xwbridge.agents.turn import Phase, Turn
from xwbridge.storage.cluster import Cluster
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.workers import Batcher
from xwbridge.wire.rations import Exhausted, Ration
from xwbridge.wire.waiting import Latch, spawn

#: For each owner: turns that run or wait, and the size of their prompts and attachments.
MAX_TURNS, MAX_TURNS_BYTES = 2048, 256 << 20
CACHED_IDLE_SESSIONS = 1024
#: How often to look for turns that nobody runs, in case a replica's end went unnoticed.
ORPHAN_SECONDS = 30
LEFT_UPSTREAM = "The bridge is restarting. The agent goes on with this turn; attach later for its result."

log = Logger()


class Sessions(Service):
    def __init__(
        self,
        database: Database,
        cluster: Cluster,
        runner: Runner,
        artifacts: Artifacts,
        timeouts: Timeouts,
        drain_seconds: Callable[[], float],
    ) -> None:
        self._clock, self._database, self._cluster = runner.clock, database, cluster
        self._runner, self._artifacts = runner, artifacts
        self._timeouts, self._drain_seconds = timeouts, drain_seconds
        self.order = Order(self._clock)
        self._journal = Journal(self._clock, database, cluster)
        self._numbers = Numbers(self._clock, cluster)
        self._lookups: Batcher[Name, StoredSession | None] = Batcher(
            self._clock, lambda names: database.read(history.find_sessions, names)
        )
        # While anything refers to a session, it is the only object for that name.
        self._known: WeakValueDictionary[Name, Session] = WeakValueDictionary()
        self._names = Names()
        self._recent: OrderedDict[Session, None] = OrderedDict()
        self._busy: dict[Session, None] = {}
        self._ration = Ration("unfinished turns", MAX_TURNS, MAX_TURNS_BYTES)
        self._recovering: dict[Name, Latch[Any]] = {}
        self._visitors: Counter[Name] = Counter()
        self._orphan_search = LoopingCall(self._look_for_orphans)
        self._orphan_search.clock = self._clock
        cluster.on_replica_lost(self._look_for_orphans)
        # The turns have a new owner by now: our own agents must stop, and those upstream must not.
        cluster.deposed.listen(lambda _: self._let_all_go())

    def startService(self) -> None:
        super().startService()
        self._orphan_search.start(ORPHAN_SECONDS)
        if not self._database.shared:
            self._database.read(self._names.learn_txn).addErrback(
                lambda failure: failure.trap(StorageFailure)
            )

    def stopService(self) -> Deferred[None]:
        super().stopService()
        self._orphan_search.stop()
        return Deferred.fromCoroutine(self._drain())

    @asynccontextmanager
    async def owning(self, owner: str, session_id: str) -> AsyncIterator[None]:
        """Among replicas, a session may be touched only within this. Raises `Elsewhere`.

        A session stays with the replica that first had it, where its files and its agent's memory are.
        """
        name = owner, session_id
        self._visitors[name] += 1
        is_ours = name in self._known
        try:
            if not is_ours:
                await ownership.claim(self._cluster, "session", *name)
                is_ours = True
            yield
        finally:
            self._visitors[name] -= 1
            if not self._visitors[name]:
                del self._visitors[name]
                if is_ours:
                    self._give_up_if_vacant(name)

    async def find(self, owner: str, session_id: str) -> Session | None:
        """Once the messages that came before have been submitted."""
        with await self.order.place(name := (owner, session_id)):
            session = await self._load(name)
        return None if session is None or session.closed else session

    async def open(self, place: Place, thread_id: str) -> Session:
        """The session, which is new if it was unknown. It is stored with its first turn.

        Hold the place, which `order` gives, until after `submit`.
        """
        name, workspace = place.name, workspaces.name_for(place.name[0], thread_id)
        await self._numbers.prepare()
        session = await self._load(name)
        while session and session.closed:
            closed = session
            await closed.close()
            session = latest if (latest := self._known.get(name)) is not closed else None
        if session is None:
            return self._adopt(StoredSession(self._numbers.take(), *name, workspace, SessionState(thread_id)))
        if not session.state.turns:  # The request that opened it was refused.
            session.state.thread_id, session.workspace_name = thread_id, workspace
        return session

    def submit(self, session: Session, request: Request, attachments: list[Attachment]) -> Turn:
        if not self.running:
            raise restarting()
        if session.closed:
            raise Refused("The session has just been closed", "SESSION_CLOSED")
        if shortage := self._database.shortage:
            raise Refused(f"The turn was not run: {shortage}", "STORAGE_FAILED")
        account, size = request.account or session.owner, _size_of(request, attachments)
        try:
            self._ration.take(account, size)
        except Exhausted as error:
            raise Refused(str(error), "BRIDGE_BUSY") from None
        self._busy[session] = None
        try:
            turn = session.submit(request, attachments)
        except Refused:
            self._ration.give_back(account, size)
            raise
        turn.gone.listen(lambda _: self._ration.give_back(account, size))
        return turn

    def loaded(self, owner: str, session_id: str) -> Session | None:
        return self._known.get((owner, session_id))

    def depths(self) -> dict[str, int]:
        return tally.depths(self._turns())

    def is_using(self, workspace_name: str) -> bool:
        return any(session.workspace_name == workspace_name for session in self._busy)

    async def _load(self, name: Name) -> Session | None:
        if (session := self._known.get(name)) is None and not self._names.is_new(name):
            stored = await self._lookups.submit(name)
            # Another request may have got there first.
            session = self._known.get(name) or (self._adopt(stored) if stored else None)
        if recovery := self._recovering.get(name):
            await recovery.wait()
        return session

    def _adopt(self, stored: StoredSession) -> Session:
        if stored.busy and not self.running:
            raise restarting()
        name = stored.owner, stored.id
        feed = Feed(stored.key, stored.last_seq, self._database, self._journal, self._runner.beat)
        session = Session(stored, feed, self._runner, self._artifacts, self._timeouts, self._on_idle)
        self._known[name] = session
        self._names.add(name)
        self._keep(session)
        if stored.busy:
            self._recovering[name] = recovery = Latch[Any]()
            # A failure goes to whoever waits for the session.
            Deferred.fromCoroutine(self._recover(name, session)).addBoth(recovery.fire)
        return session

    async def _recover(self, name: Name, session: Session) -> None:
        try:
            if unfinished := await self._database.read(history.unfinished_turns, session.key):
                await session.recover(unfinished)
        except StorageFailure:
            del self._known[name]  # The next request starts over.
            raise
        finally:
            del self._recovering[name]
        if session.queue:
            self._busy[session] = None

    def _on_idle(self, session: Session) -> None:
        self._busy.pop(session, None)
        self._keep(session)
        if (name := (session.owner, session.id)) not in self._visitors:
            self._give_up_if_vacant(name)

    def _keep(self, session: Session) -> None:
        self._recent[session] = None
        self._recent.move_to_end(session)
        if len(self._recent) > CACHED_IDLE_SESSIONS:
            self._recent.popitem(last=False)

    def _give_up_if_vacant(self, name: Name) -> None:
        session = self._known.get(name)
        if self._cluster.shared and not (session and (session.queue or session.exists)):
            self._known.pop(name, None)
            ownership.release(self._cluster, "session", *name)

    def _look_for_orphans(self) -> None:
        if self.running:
            spawn(self._take_up_orphans())

    async def _take_up_orphans(self) -> None:
        """Loading a session takes up the turns that an earlier daemon or a lost replica left in it."""
        with suppress(StorageFailure):
            for name in await self._database.read(history.busy_sessions):
                if name not in self._known:
                    spawn(self._take_up(name))

    async def _take_up(self, name: Name) -> None:
        with suppress(Elsewhere, Refused, StorageFailure):
            async with self.owning(*name):
                await self._load(name)

    async def _drain(self) -> None:
        await DeferredList([recovery.wait() for recovery in self._recovering.values()], consumeErrors=True)
        for turn in self._turns():
            # Nobody can reach us to answer a question any more.
            if turn.phase is Phase.QUEUED or turn.questions:
                self._let_go(turn)
        if count := len(self._turns()):
            log.info("Waiting up to {limit:g} s for {count} turns", limit=self._drain_seconds(), count=count)
            await self._wait_for_turns(self._drain_seconds())
        self._let_all_go()
        await self._wait_for_turns(CANCEL_GRACE_SECONDS)
        await deferLater(self._clock, 0.05)  # For the last results to reach their sockets.

    def _turns(self) -> list[Turn]:
        return [turn for session in self._busy for turn in reversed(session.queue) if not turn.ended.fired]

    def _let_all_go(self) -> None:
        for turn in self._turns():
            self._let_go(turn)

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


def _size_of(request: Request, attachments: list[Attachment]) -> int:
    size = len(request.words) + sum(map(len, (*request.preamble, *request.skills)))
    if request.team:
        size += sum(len(step.prompt) for step in request.team.steps)
    return size + sum(len(file.content) for file in attachments) if attachments else size
