"""The `adapter` provider."""

import base64
import contextlib
from functools import partial
from typing import Any, TypeVar

from twisted.application.internet import TimerService
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater

from xwbridge.agents.provider import (
    CANCEL_GRACE_SECONDS,
    Outcome,
    Progress,
    Provider,
    Task,
    TaskFailed,
    TaskLost,
)
from xwbridge.config import ProviderSettings
from xwbridge.providers.adapter.files import Fetcher
from xwbridge.providers.adapter.lines import Line, Lines
from xwbridge.providers.adapter.relay import Relay
from xwbridge.providers.adapter.shapes import Capabilities, SessionView, TaskResult
from xwbridge.storage.workers import Workers
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.http import HttpClient
from xwbridge.wire.jsonrpc import METHOD_NOT_FOUND, Empty, NoAnswer, RpcError
from xwbridge.wire.link import STARTING, Link
from xwbridge.wire.tasks import InlineAttachment, Routing, TaskParams
from xwbridge.wire.waiting import spawn

T = TypeVar("T")

PROBE_SECONDS = 30
#: How long a turn on a durable adapter waits for it to come back.
RETURN_SECONDS = 60
_FAULTS = (Disconnected, NoAnswer, RpcError)
_OPEN = "open"


class AdapterProvider(Provider):
    def __init__(self, reactor: Any, provider_id: str, settings: ProviderSettings, workers: Workers) -> None:
        super().__init__(provider_id, settings)
        self._clock = reactor
        self._http = HttpClient(reactor)
        self._lines = Lines(reactor, settings.url, settings.token, self._http)
        self._fetcher = Fetcher(self._http, workers, settings.url, self._lines.headers)
        self._link = Link(
            reactor, self.label, _Presence if self._lines.over_http else self._lines.dial, self._greet
        )
        self._remote_id, self._remote_problem = provider_id, ""
        self._probed_at = 0.0
        #: Conversations whose turn may still run on a durable adapter, because our cancel did not reach it.
        self._owed_cancels: set[str] = set()
        probing = TimerService(1, lambda: spawn(self._probe_again()))
        probing.clock = reactor
        self.addService(probing)
        self.addService(self._link)

    @property
    def problem(self) -> str:
        if (problem := self._link.problem) in ("", STARTING):
            return problem or self._remote_problem
        if "HTTP 401" in problem:
            return f"{problem}. Set `token_env` for this provider to the variable that holds its token."
        return f"{problem}. Check that its adapter is running."

    def stopService(self) -> Deferred[Any]:
        self._lines.close_idle()
        self._http.close()
        return super().stopService()  # type: ignore[no-any-return]

    async def run(self, task: Task, progress: Progress) -> Outcome:
        await self._require_link()
        if task.conversation in self._owed_cancels:
            await self._cancel(task.conversation)
            self._owed_cancels.discard(task.conversation)  # Any later, it would hit this turn.
        if self.outlives_daemon:
            await progress.remember(_OPEN)
        return await self._converse(task, progress)

    async def rejoin(self, task: Task, progress: Progress) -> Outcome:
        with contextlib.suppress(*_FAULTS):
            await self._link.ready()
            if self.outlives_daemon:
                view = await self._insist("session.get", _ids(task.conversation), SessionView)
                if any(turn.client_request_id == task.id for turn in view.turns):
                    return await self._converse(task, progress)
        raise TaskLost

    def release(self, conversation: str, handle: str) -> None:
        spawn(self._tell("session.close", _ids(conversation)))

    async def _converse(self, task: Task, progress: Progress) -> Outcome:
        relay = Relay(self._clock, progress, partial(self._approve, task.conversation), len(progress.text))
        relay.skips_repeats = self.outlives_daemon
        try:
            result = await self._send(task, relay)
        except CancelledError:
            await self._cancel(task.conversation)
            raise
        for notice in result.notices:  # As our own, so that a denial that both saw is told once.
            progress.notice(notice)
        if result.notices and result.output:
            quoted = "\n\n".join(f"> {notice}" for notice in result.notices)
            result.output = result.output.removesuffix(quoted).removesuffix("\n\n")
        if result.artifacts and result.remote_working_directory != str(task.directory):
            await self._fetcher.fetch(result.artifacts, task.directory, progress)
        if result.status == "interrupted":
            raise TaskLost
        if not (result.success or (result.success is None and not result.error)):
            raise TaskFailed(f"{self.label} failed: {_reason(result.error or result.message)}")
        handle = result.upstream_session_id or _OPEN
        if task.handle not in ("", _OPEN) and handle not in (task.handle, _OPEN):
            # A restarted adapter takes a message for an unknown session as the start of a new one.
            progress.notice(
                f"{self.label} had lost its memory of this thread. Your next message brings the transcript."
            )
            handle = ""
        message = result.message if isinstance(result.message, str) else None
        return Outcome(
            result.output or result.summary or message or None, result.resolved_model or "", handle
        )

    async def _send(self, task: Task, relay: Relay) -> TaskResult:
        """A durable adapter takes the same request again as a wish to follow the first."""
        method = "session.message" if task.handle else "session.start"
        while True:
            try:
                result = await self._lines.call(
                    method, self._params(task), TaskResult, None, task.conversation, relay.on_update
                )
                if result.status != "running" or not self.outlives_daemon:
                    return result
            except Disconnected:
                if not self.outlives_daemon:
                    raise
            await self._wait_for_return()

    def _params(self, task: Task) -> TaskParams:
        return TaskParams(
            session_id=task.conversation,
            thread_id=task.conversation,
            task_prompt=task.prompt,
            working_directory=str(task.directory),
            mode="single-agent",
            provider=self._remote_id,
            routing=Routing(routing_mode="explicit", explicit_provider_id=self._remote_id),
            model=task.model or None,
            thinking=task.thinking or None,
            agent_id=task.agent_id or None,
            attachments=[
                {"name": file.path, "path": str(task.directory / file.path)} for file in task.attachments
            ],
            inline_attachments=[
                InlineAttachment(
                    name=file.path, mime_type=file.media_type, content=base64.b64encode(file.content).decode()
                )
                for file in task.attachments
            ]
            or None,
            can_approve=self.outlives_daemon or None,
            client_request_id=task.id if self.outlives_daemon else None,
        )

    async def _approve(self, conversation: str, approval_id: str, allowed: bool) -> None:
        params = _ids(conversation) | {"approvalId": approval_id, "decision": "allow" if allowed else "deny"}
        with contextlib.suppress(*_FAULTS, TaskLost):
            await self._insist("session.approve", params, Empty)

    async def _insist(self, method: str, params: object, shape: type[T]) -> T:
        try:
            return await self._lines.call(method, params, shape, PROBE_SECONDS)
        except Disconnected:
            await self._wait_for_return()
            return await self._lines.call(method, params, shape, PROBE_SECONDS)

    async def _cancel(self, conversation: str) -> None:
        self._owed_cancels.discard(conversation)
        try:
            await self._lines.call("session.cancel", _ids(conversation), Empty, CANCEL_GRACE_SECONDS)
        except Disconnected:
            if self.outlives_daemon:
                self._owed_cancels.add(conversation)
        except (NoAnswer, RpcError):
            pass

    async def _tell(self, method: str, params: object) -> None:
        with contextlib.suppress(*_FAULTS):
            await self._lines.call(method, params, Empty, CANCEL_GRACE_SECONDS)

    async def _wait_for_return(self) -> None:
        deadline = self._clock.seconds() + RETURN_SECONDS
        while self.running and self._clock.seconds() < deadline:
            await deferLater(self._clock, 0.5)
            with contextlib.suppress(*_FAULTS):
                await self._link.ready()
                await self._lines.call("acp.capabilities", {}, Empty, PROBE_SECONDS)
                return
        raise TaskLost(f"{self.label} went away during the turn and did not come back.")

    async def _require_link(self) -> None:
        if self._link.current is None:
            try:
                await self._link.ready()
            except Disconnected:
                raise TaskFailed(
                    f"{self.label} is unavailable: {self.problem}", "PROVIDER_UNAVAILABLE"
                ) from None

    async def _greet(self, channel: Channel) -> Channel:
        line = None if self._lines.over_http else Line(self._clock, channel)
        capabilities = await self._probe(line)
        if line and capabilities.concurrent_requests:
            line.shared, self._lines.shared = True, line
        return channel

    async def _probe(self, line: Line | None) -> Capabilities:
        self._probed_at = self._clock.seconds()
        try:
            capabilities = await (line or self._lines).call(
                "acp.capabilities", {}, Capabilities, PROBE_SECONDS
            )
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            capabilities = Capabilities()
        entries = {
            e.provider_id: e
            for e in (capabilities.provider_catalog or []) + (capabilities.gateway_providers or [])
        }
        names = list(entries) or [name for name in capabilities.providers or () if isinstance(name, str)]
        self._remote_id = names[0] if len(names) == 1 else self.id
        entry = entries.get(self._remote_id)
        self._remote_problem = entry.unavailable_reason if entry and not entry.enabled else ""
        if not capabilities.success:
            self._remote_problem = _reason(capabilities.error)
        self.outlives_daemon = capabilities.durable_sessions
        return capabilities

    async def _probe_again(self) -> None:
        while self._link.current and (conversation := next(iter(self._owed_cancels), None)):
            await self._cancel(conversation)
            if conversation in self._owed_cancels:
                break
        # Another bridge is cheap to ask, and its agent may be only starting.
        pause = 1 if self._remote_problem and self.outlives_daemon else PROBE_SECONDS
        if (channel := self._link.current) and self._clock.seconds() - self._probed_at >= pause:
            try:
                await self._probe(None)
            except (Disconnected, NoAnswer):
                channel.close()
            except RpcError as error:
                self._remote_problem = str(error)


class _Presence(Channel):
    """HTTP has no lasting connection, so this stands for "its last probe was answered"."""

    def close(self) -> None:
        self.closed.fire("it stopped answering")


def _ids(conversation: str) -> dict[str, str]:
    return {"sessionId": conversation, "threadId": conversation}


def _reason(error: object) -> str:
    return str((error.get("message") if isinstance(error, dict) else error) or "it gave no reason")[:4000]
