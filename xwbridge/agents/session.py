"""One session: its turns, which run one at a time and belong to no connection."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from attrs import frozen
from twisted.internet.defer import CancelledError, Deferred, TimeoutError
from twisted.logger import Logger
from twisted.python.failure import Failure

from xwbridge.agents import history, tally
from xwbridge.agents.approvals import Approvals
from xwbridge.agents.artifacts import Artifacts
from xwbridge.agents.events import Text
from xwbridge.agents.feed import Feed
from xwbridge.agents.history import StoredSession
from xwbridge.agents.journal import Write
from xwbridge.agents.provider import CANCEL_GRACE_SECONDS, Attachment, TaskFailed, TaskLost
from xwbridge.agents.records import Request
from xwbridge.agents.runner import Runner
from xwbridge.agents.team import Teamwork
from xwbridge.agents.turn import Phase, StatusUpdate, Turn
from xwbridge.agents.workspaces import Workspace
from xwbridge.storage.database import StorageFailure
from xwbridge.storage.schema.sessions import results, sessions, turns
from xwbridge.wire import json
from xwbridge.wire.deadlines import deadlines_of
from xwbridge.wire.waiting import Latch, spawn

MAX_QUEUED_TURNS = 16
TITLE_CHARACTERS = 120
RESAVE_SECONDS = 2
INTERRUPTED = "The turn was cut off by a restart, and was not run again. Send a message to go on."

log = Logger()


class Refused(Exception):
    """A request was not accepted, and nothing was stored or run."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


def restarting() -> Refused:
    return Refused("The bridge is restarting; send this again in a moment", "RESTARTING")


@frozen
class Timeouts:
    turn: float
    approval: float


class Session:
    """`on_idle` hears when the last turn in the queue is over."""

    def __init__(
        self,
        stored: StoredSession,
        feed: Feed,
        runner: Runner,
        artifacts: Artifacts,
        timeouts: Timeouts,
        on_idle: Callable[["Session"], None],
    ) -> None:
        self.key, self.owner, self.id, self.state = stored.key, stored.owner, stored.id, stored.state
        self.workspace_name = stored.workspace
        self.feed = feed
        self.approvals = Approvals(runner.clock, self.key, feed, self.state, timeouts.approval)
        #: The turn at the front is running, or its agent is being stopped.
        self.queue: deque[Turn] = deque()
        self.closed = False
        self._clock, self._runner, self._artifacts = runner.clock, runner, artifacts
        self._timeouts, self._on_idle = timeouts, on_idle
        #: How many results are still to be written.
        self._unsaved = 0
        # Nothing that it holds refers back to it, so an idle one is freed as soon as it is let go of.
        feed.on_failure = partial(_stop_running_turn, self.queue)

    @property
    def open_turns(self) -> list[Turn]:
        return [turn for turn in self.queue if turn.phase is not Phase.CONCLUDED]

    @property
    def exists(self) -> bool:
        """False once it is closed, and before its first turn."""
        return bool(self.state.turns) and not self.closed

    @property
    def status(self) -> str:
        return "waiting" if self.approvals.pending else "running" if self.open_turns else "idle"

    def submit(self, request: Request, attachments: Sequence[Attachment] = ()) -> Turn:
        if len(self.queue) > MAX_QUEUED_TURNS:
            raise Refused(f"This session already has {MAX_QUEUED_TURNS} turns waiting", "SESSION_QUEUE_FULL")
        self.state.turns += 1
        self.state.title = self.state.title or " ".join(request.words[:TITLE_CHARACTERS].split())
        self.state.provider, self.state.question = request.provider, None
        request.created_at, request.after_seq = self._clock.seconds(), self.feed.last_seq
        turn = Turn(self, self.state.turns, request, attachments)
        for earlier in self.queue:
            earlier.abandoned = not earlier.request.can_approve
        if self.queue and self.queue[0].abandoned:
            self.approvals.deny_all()
        turn.phase = Phase.QUEUED if self.queue else Phase.RUNNING
        self.feed.add(turn.origin, StatusUpdate("queued" if self.queue else "started"))
        self.queue.append(turn)
        row = self.key, turn.number, request.client_request_id, json.encode(request)
        self.feed.write([self._row(), (turns, row)], turn.on_request_written)
        self._begin(turn)
        return turn

    async def recover(self, unfinished: Sequence[history.StoredTurn]) -> None:
        """Take up the turns that an earlier daemon left. Only the first can have been sent."""
        first, *queued = (Turn(self, stored.number, stored.request) for stored in unfinished)
        first.phase, first.rejoining = Phase.RUNNING, True
        first.chunks += await self._streamed_text(first)
        if first.request.account:  # It has to be rejoined before it can be stopped upstream.
            self._clock.callLater(CANCEL_GRACE_SECONDS, first.stop_as_unwanted)
        for turn in queued:
            turn.stop("interrupted", "The bridge restarted before this turn began.", "INTERRUPTED")
        self.queue += first, *queued
        for turn in (first, *queued):
            turn.accepted.fire(None)
            self._begin(turn)

    def cancel(self) -> bool:
        """Stop the running turn and those queued behind it. False if there was none."""
        if any(turn.phase is Phase.LEFT for turn in self.queue):
            raise restarting()
        live = [turn for turn in self.queue if turn.is_live]
        if self.state.question:
            self.state.question = None
            self.save_later()
        for turn in reversed(live):
            turn.stop("cancelled", "cancelled", "CANCELLED")
        return bool(live)

    async def close(self) -> None:
        """Safe to repeat, and it must be repeated if it fails: only then is the id free."""
        if not self.closed:
            self.cancel()
            self.closed = True
            if not self.queue:
                self._release_agents()
        await self.save()

    def save(self) -> Deferred[None]:
        return self.feed.commit(self._row())

    def save_later(self) -> None:
        """The wait refers to the session, or it could be loaded anew from a row that is out of date."""
        self.save().addErrback(lambda failure: _stop_running_turn(self.queue, failure))

    def _release_agents(self) -> None:
        for provider_id, conversation in self.state.conversations.items():
            if provider := self._runner.providers.get(provider_id):
                provider.release(conversation.name, conversation.handle)

    def _begin(self, turn: Turn) -> None:
        halted: Latch[None] = Latch()
        context = copy_context()  # The log and the audit trail name its request.
        work = Deferred.fromCoroutine(self._work(turn)).addBoth(_settle, turn, halted)
        turn.stopped.listen(lambda _: context.run(spawn, self._wind_up(turn, work, halted)))

    async def _wind_up(self, turn: Turn, work: Deferred[None], halted: Latch[None]) -> None:
        """Its client gets the result without waiting for a slow agent to stop."""
        if turn.phase is Phase.LEFT:
            # It stays in the queue, so that the session stays marked for recovery.
            self.approvals.forget_all()
            self.feed.flush()
            turn.end()
            return
        work.cancel()
        for question in turn.questions:
            question.verdict.cancel()
        await self._conclude(turn)
        if not halted.fired:
            with suppress(TimeoutError):
                await halted.wait().addTimeout(3 * CANCEL_GRACE_SECONDS, self._clock)
        self.queue.remove(turn)
        if not self.queue:
            if self.closed:
                self._release_agents()
            self._on_idle(self)
        turn.gone.fire(None)

    async def _work(self, turn: Turn) -> str:
        while self.queue[0] is not turn:
            await self.queue[0].gone.wait()
        if turn.phase is Phase.QUEUED:
            turn.phase = Phase.RUNNING
            self.feed.add(turn.origin, StatusUpdate("started"))
            self.feed.flush()
        if turn.phase is not Phase.RUNNING:
            raise CancelledError
        limit = self._timeouts.turn
        time_out = partial(turn.stop, "failed", f"Timed out after {limit:g} s", "TIMEOUT")
        (deadlines := deadlines_of(self._clock)).allow(time_out, limit)
        turn.closers.append(partial(deadlines.pop, time_out, None))
        if team := turn.request.team:
            return await Teamwork(self._runner, turn, team).run()
        return await self._runner.run_alone(turn)

    async def _conclude(self, turn: Turn) -> None:
        result = turn.result
        assert result.status != "running"
        if result.status != "completed":
            result.output = turn.text or "\n\n".join(step.output for step in result.steps if step.output)
        if turn.workspace:
            await self._attach_files(turn, turn.workspace)
        result.last_seq, _ = self.feed.add(turn.origin, StatusUpdate(result.status))
        turn.phase = Phase.CONCLUDED
        try:
            await self._save_result((results, (self.key, turn.number, json.encode(result))), turn.stored)
        except StorageFailure as error:
            result.status, result.code = "failed", "STORAGE_FAILED"
            result.error = f"The result could not be saved: {error}" if turn.stored else result.error
        tally.concluded(turn)
        turn.end()

    async def _save_result(self, write: Write, acknowledged: bool) -> None:
        """One that cannot be saved now is tried again, or its turn would seem to run for ever."""
        try:
            await self.feed.commit(self._row(), write)
        except StorageFailure:
            if acknowledged or self._unsaved < MAX_QUEUED_TURNS:
                self._unsaved += 1
                self._clock.callLater(RESAVE_SECONDS, self._save_result_again, write, acknowledged)
            raise

    def _save_result_again(self, write: Write, acknowledged: bool) -> None:
        self._unsaved -= 1
        saving = Deferred.fromCoroutine(self._save_result(write, acknowledged))
        saving.addErrback(lambda failure: failure.trap(StorageFailure))

    async def _attach_files(self, turn: Turn, workspace: Workspace) -> None:
        result, state = turn.result, self.state
        try:
            await self._artifacts.collect(self.key, workspace, result, state.undelivered)
        except Exception as error:
            log.error("Artifacts could not be collected: {error}", error=error)
            turn.notice("The files could not be attached, and stay in the workspace.")
        # A chat saves files only from a success that it was still waiting for.
        unseen = result.status != "completed" or turn.abandoned or state.question
        missed = unseen and not turn.request.can_approve
        state.undelivered = tuple(artifact.relative_path for artifact in result.artifacts) if missed else ()

    async def _streamed_text(self, turn: Turn) -> list[str]:
        chunks, seq = [], turn.request.after_seq
        while page := await self.feed.stored_after(seq):
            seq = page[-1][0]
            for _, body in page:
                if body.startswith(turn.origin) and b'"type":"delta"' in body:
                    chunks.append(json.decode(b"{" + body, Text).delta)
        return chunks

    def _row(self) -> Write:
        busy = bool(self._unsaved or self.open_turns)
        self.state.waiting = bool(self.approvals.pending)
        name = None if self.closed else self.id
        now = self._clock.seconds()
        return sessions, (self.key, self.owner, name, self.workspace_name, busy, now, json.encode(self.state))


def _stop_running_turn(queue: deque[Turn], failure: Failure) -> None:
    if queue:
        queue[0].stop("failed", f"The turn was stopped: {failure.value}", "STORAGE_FAILED")


def _settle(outcome: Any, turn: Turn, halted: Latch[None]) -> None:
    """Decide the turn's outcome from how its work ended, unless something else has decided it."""
    halted.fire(None)
    if not isinstance(outcome, Failure):
        if turn.is_live:
            turn.result.output = outcome
        turn.stop("completed")
    elif isinstance(error := outcome.value, TaskFailed):
        turn.stop("failed", str(error), error.code)
    elif isinstance(error, TaskLost):
        turn.stop("interrupted", str(error) or INTERRUPTED, "INTERRUPTED")
    elif isinstance(error, StorageFailure):
        turn.stop_for_storage(outcome)
    elif isinstance(error, CancelledError):
        turn.stop("cancelled", "cancelled", "CANCELLED")
    else:
        log.failure("A turn failed unexpectedly", outcome)
        turn.stop("failed", "Internal error; the bridge's log has the details", "INTERNAL")
