"""One task's run on the gateway, followed to its end through lost connections and restarts."""

from contextlib import suppress
from typing import Any

from twisted.internet.defer import CancelledError, TimeoutError
from twisted.internet.task import deferLater

from xwbridge.agents.events import Reasoning, Usage
from xwbridge.agents.provider import CANCEL_GRACE_SECONDS, Outcome, Progress, TaskFailed, TaskLost
from xwbridge.providers.openclaw.answer import Answer
from xwbridge.providers.openclaw.connection import Connection, Refused
from xwbridge.providers.openclaw.questions import Questions
from xwbridge.providers.openclaw.recovery import RESUMED, STOPPED, Recovery
from xwbridge.providers.openclaw.sessions import Handle
from xwbridge.providers.openclaw.shapes import (
    Aborted,
    AgentEvent,
    AgentMeta,
    ChatEvent,
    InFlight,
    RunStatus,
    Thought,
    ToolEvent,
)
from xwbridge.providers.openclaw.tools import tool_call
from xwbridge.wire import json
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.link import Link
from xwbridge.wire.pending import NoAnswer
from xwbridge.wire.waiting import Latch, spawn

#: How long a run waits for a gateway that has gone away.
ABSENCE_SECONDS = 300
_RETRY_SECONDS = 0.5
_ABORT_TRIES = 20


class Run:
    def __init__(self, clock: Any, link: Link[Connection], handle: Handle, progress: Progress) -> None:
        self.handle = handle
        self.questions = Questions(handle.key, progress, self._connected)
        self._clock, self._link, self._progress = clock, link, progress
        self._run_id = handle.task
        self._answer = Answer(progress.text)
        #: The run's first terminal event; others may follow it.
        self._ended: Latch[ChatEvent] = Latch()

    async def follow(self, request: tuple[str, dict[str, object]] | None) -> Outcome:
        """Send the request, unless an earlier daemon has, and stay until the work is done."""
        try:
            outcome = (request and await self._start(*request)) or await self._recover()
            while run_id := await self.questions.next_follow_up():
                self._run_id, self._ended = run_id, Latch()
                outcome = await self._recover(awaits_command=True)
        except (CancelledError, TaskLost):
            await self._stop()
            raise
        return outcome

    def on_chat(self, event: ChatEvent) -> None:
        if event.run_id != self._run_id or self._ended.fired:
            return
        if event.message and event.state in ("delta", "final"):
            self._show(event.message.text)
        if event.state in ("final", "aborted", "error"):
            self._ended.fire(event)

    def on_agent(self, event: AgentEvent) -> None:
        # The `assistant` stream repeats the chat events.
        if event.run_id != self._run_id:
            return
        if event.stream == "thinking":
            self._progress.say(json.decode(event.data, Thought).delta, Reasoning)
        elif event.stream == "tool" and (call := tool_call(json.decode(event.data, ToolEvent))):
            self._progress.report(call)

    async def _start(self, method: str, params: dict[str, object]) -> Outcome | None:
        """None if this connection cannot tell how the run ended."""
        connection = await self._link.ready()
        try:
            status = await connection.call(method, params, RunStatus, None)
        except Disconnected:
            return None
        if method == "chat.send":
            return await self._chat_outcome(connection)
        return None if status.status == "in_flight" else await self._agent_outcome(status)

    async def _agent_outcome(self, status: RunStatus) -> Outcome:
        meta = status.result.meta
        text = "\n\n".join(p.text.strip() for p in status.result.payloads if p.text and not p.is_reasoning)
        if status.status == "timeout" or meta.aborted:
            raise TaskFailed(STOPPED)
        if status.status != "ok" or meta.stop_reason == "error":
            raise TaskFailed(f"OpenClaw failed: {text or status.error or status.summary}")
        self._report_usage(meta.agent_meta)
        await self._note_session(meta.agent_meta)
        return Outcome(text or None, meta.agent_meta.model)

    async def _chat_outcome(self, connection: Connection) -> Outcome | None:
        over: Latch[object] = Latch()
        self._ended.listen(over.fire)
        connection.closed.listen(over.fire)
        try:
            event = await over.wait()
        finally:
            connection.closed.ignore(over.fire)
        if not isinstance(event, ChatEvent):
            return None
        if event.state != "final":
            raise TaskFailed(f"OpenClaw failed: {event.error_message}" if event.state == "error" else STOPPED)
        return Outcome(event.message.text) if event.message else None

    async def _recover(self, *, awaits_command: bool = False) -> Outcome:
        while True:
            connection = await self._connected()
            try:
                await self.questions.catch_up(connection)
                recovery = Recovery(connection, self.handle, self._adopt)
                outcome = await recovery.outcome(self._run_id, awaits_command=awaits_command)
                if recovery.was_resumed:
                    self._progress.notice(RESUMED)
                return self._completed(outcome)
            except (Disconnected, NoAnswer, Refused) as error:
                if isinstance(error, Refused) and error.kind != "UNAVAILABLE":
                    raise
            await deferLater(self._clock, _RETRY_SECONDS)

    def _completed(self, recorded: Outcome) -> Outcome:
        # The final event is the better source: the history also holds text that the gateway withdrew.
        if self._ended.fired and self._ended.value.state == "final" and self._ended.value.message:
            return Outcome(self._ended.value.message.text, recorded.model)
        self._show(recorded.text or "")
        return recorded

    def _adopt(self, running: InFlight) -> None:
        if running.run_id != self._run_id:
            self._run_id, self._ended = running.run_id, Latch()
            self._progress.notice(RESUMED)
        self._show(running.text)

    async def _connected(self) -> Connection:
        deadline = self._clock.seconds() + ABSENCE_SECONDS
        while self._clock.seconds() < deadline:
            with suppress(Disconnected):
                return await self._link.ready()
            await deferLater(self._clock, _RETRY_SECONDS)
        raise TaskLost

    async def _stop(self) -> None:
        """If the gateway is away, the abort still goes out when it is back."""
        stopped: Latch[object] = Latch()
        self._ended.listen(stopped.fire)
        spawn(self._abort()).addCallback(stopped.fire)
        with suppress(TimeoutError):
            await stopped.wait().addTimeout(CANCEL_GRACE_SECONDS - 1, self._clock)

    async def _abort(self) -> None:
        params = {"sessionKey": self.handle.key, "runId": self._run_id}
        with suppress(TaskLost, Refused):
            # A run that was sent a moment ago cannot be aborted yet.
            for _ in range(_ABORT_TRIES):
                connection = await self._connected()
                with suppress(Disconnected, NoAnswer):
                    aborted = (await connection.call("chat.abort", params, Aborted)).aborted
                    if aborted or self._ended.fired or connection.has_restarted_since(self.handle.after):
                        return
                await deferLater(self._clock, _RETRY_SECONDS)

    def _show(self, text: str) -> None:
        if delta := self._answer.advance(text):
            self._progress.say(delta)

    def _report_usage(self, meta: AgentMeta) -> None:
        if used := meta.usage:
            self._progress.report(
                Usage(used.input, used.output, used.total, meta.prompt_tokens, meta.context_tokens)
            )

    async def _note_session(self, meta: AgentMeta) -> None:
        if meta.session_id in (None, self.handle.session_id):
            return
        if meta.compaction_count:
            self.handle.session_id = meta.session_id
            await self._progress.remember(str(self.handle))
        else:
            # The handle is now stale, so the next turn brings the transcript.
            self._progress.notice(
                "OpenClaw reset its session, so this answer does not know the earlier turns."
            )
