"""Finds out how a run ended when the connection that started it is gone. Nothing is sent again."""

from collections.abc import Callable

from xwbridge.agents.provider import Outcome, TaskFailed, TaskLost
from xwbridge.providers.openclaw.connection import Connection, Refused
from xwbridge.providers.openclaw.sessions import Handle, describe
from xwbridge.providers.openclaw.shapes import History, InFlight, Message, RunStatus, WholeMessage

POLL_MS = 2000
#: A run that is queued, or about to be resumed, shows no sign of life for a while.
IDLE_POLLS = 15
STOPPED = "OpenClaw stopped the run before it had finished"
RESUMED = "OpenClaw restarted during this turn, and resumed it."

_LAST_MESSAGES = 100
_MAX_CHARACTERS = 500_000


class Recovery:
    """`seen` is told of the run in progress, which after a crash is the gateway's own resumption."""

    def __init__(self, connection: Connection, handle: Handle, seen: Callable[[InFlight], object]) -> None:
        self._connection, self._handle, self._seen = connection, handle, seen
        self._restarted = connection.has_restarted_since(handle.after)
        #: Whether the answer was written after a restart. That run may have ended before we were back.
        self.was_resumed = False

    async def outcome(self, run_id: str, *, awaits_command: bool) -> Outcome:
        """With `awaits_command`, the run does not even exist until a command has finished."""
        idle_polls = wait_ms = 0
        while idle_polls <= IDLE_POLLS:
            params = {"runId": run_id, "timeoutMs": wait_ms}
            status = await self._connection.call("agent.wait", params, RunStatus)
            wait_ms = POLL_MS
            # A bare `timeout` means still running, or unknown.
            if status.status != "timeout" or status.ended_at:
                return await self._conclude(status)
            if awaits_command and not self._restarted:
                continue
            history = await self._history(1)
            if (running := history.in_flight_run) and (self._restarted or running.run_id == run_id):
                run_id = running.run_id
                self._seen(running)
            active, marked_running = await self._activity(history)
            if active:
                idle_polls = 0
            elif outcome := await self._recorded_outcome():
                return outcome
            elif self._restarted and not marked_running:
                break
            else:
                idle_polls += 1
        raise TaskLost

    async def _activity(self, history: History) -> tuple[bool, bool]:
        """Whether the session is at work, and whether the gateway may yet resume it."""
        if session := history.session_info:
            return session.has_active_run or bool(history.in_flight_run), session.status == "running"
        # Protocol 3 has only the stored status, which a crash leaves at `running`.
        session = await describe(self._connection, self._handle.key)
        return bool(session and session.status == "running" and not self._restarted), False

    async def _conclude(self, status: RunStatus) -> Outcome:
        if status.status != "ok":
            raise TaskFailed(f"OpenClaw failed: {status.error}" if status.error else STOPPED)
        return await self._recorded_outcome() or Outcome()

    async def _recorded_outcome(self) -> Outcome | None:
        replies: list[Message] = []
        for message in (await self._history(_LAST_MESSAGES)).messages:
            if message.role == "user":
                replies.clear()
            elif message.role == "assistant" and message.timestamp > self._handle.after:
                replies.append(message)
        if not replies:
            return None
        self.was_resumed = self._restarted and not self._connection.has_restarted_since(replies[-1].timestamp)
        *earlier, last = [await self._whole(reply) for reply in replies]
        if last is None:
            raise TaskFailed("OpenClaw's answer came while the bridge was away, and is too long to read back")
        if last.stop_reason == "error":
            raise TaskFailed(f"OpenClaw failed: {last.error_message or last.text}")
        if last.stop_reason not in ("stop", "length"):
            return None
        texts = (reply.text.strip() for reply in (*earlier, last) if reply)
        return Outcome("\n\n".join(filter(None, texts)), last.model or "")

    async def _whole(self, message: Message) -> Message | None:
        if not message.row.truncated:
            return message
        params = {"sessionKey": self._handle.key, "messageId": message.row.id}
        try:
            return (await self._connection.call("chat.message.get", params, WholeMessage)).message
        except Refused as refusal:
            if refusal.kind == "UNAVAILABLE":
                raise
            return None  # Protocol 3 lacks the method.

    async def _history(self, limit: int) -> History:
        params = {"sessionKey": self._handle.key, "limit": limit, "maxChars": _MAX_CHARACTERS}
        return await self._connection.call("chat.history", params, History)
