"""The `adapter` provider."""

import contextlib
from functools import partial
from typing import Any

from twisted.internet.defer import CancelledError, Deferred

from xwbridge.agents.provider import Attachment, Outcome, Progress, Provider, Task, TaskFailed, TaskLost
from xwbridge.config import ProviderSettings
from xwbridge.providers.adapter.files import Fetcher
from xwbridge.providers.adapter.lines import Lines
from xwbridge.providers.adapter.listener import FAULTS, Listener, ids
from xwbridge.providers.adapter.relay import Relay
from xwbridge.providers.adapter.shapes import SessionView, TaskResult, reason_in
from xwbridge.providers.adapter.tools import Lender
from xwbridge.storage.workers import Workers
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.http import HttpClient
from xwbridge.wire.jsonrpc import Empty
from xwbridge.wire.spliced import Base64
from xwbridge.wire.tasks import InlineAttachment, Routing, TaskParams, ToolServerParams
from xwbridge.wire.waiting import spawn

# A handle is one of these, or the id that an existing adapter's agent has for the conversation.
_OPEN, _DURABLE = "open", "durable"


class AdapterProvider(Provider):
    follows_directory = True
    takes_tools = True  # Until it has said what it is.

    def __init__(self, reactor: Any, provider_id: str, settings: ProviderSettings, workers: Workers) -> None:
        super().__init__(provider_id, settings)
        self._clock = reactor
        self._http = HttpClient(reactor)
        self._lines = Lines(reactor, settings.url, settings.token, self._http)
        self._fetcher = Fetcher(self._http, workers, settings.url, self._lines.headers)
        self._listener = Listener(reactor, provider_id, self.label, self._lines)
        self._lender = Lender()
        self.addService(self._listener)

    @property
    def problem(self) -> str:
        return self._listener.problem

    def stopService(self) -> Deferred[Any]:
        self._lines.close_idle()
        self._http.close()
        return super().stopService()  # type: ignore[no-any-return]

    async def run(self, task: Task, progress: Progress) -> Outcome:
        try:
            await self._listener.link.ready()
        except Disconnected:
            raise TaskFailed(f"{self.label} is unavailable: {self.problem}", "PROVIDER_UNAVAILABLE") from None
        await self._listener.settle(task.conversation)
        self.outlives_daemon = durable = self._listener.durable
        if durable and task.handle != _DURABLE:
            await progress.remember(_DURABLE)
        self.takes_tools = self._listener.takes_tools
        if not self.takes_tools:
            return await self._converse(task, progress, durable)
        with self._lender.lend(task) as tools:
            return await self._converse(task, progress, durable, tools)

    async def rejoin(self, task: Task, progress: Progress) -> Outcome:
        if task.handle != _DURABLE:
            raise TaskLost
        self.outlives_daemon = True
        try:
            await self._listener.wait_for_return()
            view = await self._listener.insist("session.get", ids(task.conversation), SessionView)
        except (*FAULTS, CancelledError) as error:
            self._listener.owe_cancel(task.conversation)
            raise error if isinstance(error, CancelledError) else TaskLost from None
        if not any(turn.client_request_id == task.id for turn in view.turns):
            raise TaskLost
        return await self._converse(task, progress, durable=True)

    def release(self, conversation: str, handle: str) -> None:
        self._lender.revoke(conversation)
        spawn(self._listener.close(conversation))

    async def _converse(
        self, task: Task, progress: Progress, durable: bool, tools: ToolServerParams | None = None
    ) -> Outcome:
        relay = Relay(self._clock, progress, partial(self._approve, task.conversation), durable)
        try:
            result = await self._send(task, relay, durable, tools)
        except CancelledError:
            await self._listener.cancel(task.conversation)
            raise
        for notice in result.notices:  # As our own, so that a denial that both saw is told once.
            progress.notice(notice)
        if result.artifacts and result.remote_working_directory != str(task.directory):
            await self._fetcher.fetch(result.artifacts, task.directory, progress)
        if result.status == "interrupted":
            raise TaskLost
        if not result.succeeded:
            raise TaskFailed(f"{self.label} failed: {reason_in(result.error or result.message)}")
        handle = _DURABLE if durable else result.upstream_session_id or _OPEN
        if task.handle not in ("", _OPEN) and handle not in (task.handle, _OPEN):
            # A restarted adapter takes a message for an unknown session as the start of a new one.
            progress.notice(
                f"{self.label} had lost its memory of this thread. Your next message restores it."
            )
            handle = ""
        return Outcome(result.answer, result.resolved_model or "", handle)

    async def _send(
        self, task: Task, relay: Relay, durable: bool, tools: ToolServerParams | None
    ) -> TaskResult:
        """A durable adapter takes the same request again as a wish to follow the first."""
        method = "session.message" if task.handle else "session.start"
        while True:
            try:
                params = self._params(task, durable, tools)
                result = await self._lines.call(
                    method, params, TaskResult, None, task.conversation, relay.on_update
                )
                if not durable or result.status != "running":
                    return result
            except Disconnected:
                if not durable:
                    raise
            try:
                await self._listener.wait_for_return()
            except Disconnected:
                self._listener.owe_cancel(task.conversation)
                raise TaskLost(f"{self.label} went away during the turn and did not come back.") from None

    def _params(self, task: Task, durable: bool, tools: ToolServerParams | None) -> TaskParams:
        return TaskParams(
            session_id=task.conversation,
            thread_id=task.conversation,
            task_prompt=task.prompt,
            working_directory=str(task.directory),
            mode="single-agent",
            provider=self._listener.agent,
            routing=Routing(routing_mode="explicit", explicit_provider_id=self._listener.agent),
            model=task.model or None,
            thinking=task.thinking or None,
            agent_id=task.agent_id or None,
            attachments=[{"name": a.path, "path": str(task.directory / a.path)} for a in task.attachments],
            inline_attachments=list(map(_inline, task.attachments)) or None,
            # Every question comes to us, and our own rules answer it.
            can_approve=durable or None,
            always_ask=durable or None,
            client_request_id=task.id if durable else None,
            tool_server=tools,
            delegated=task.delegated or None,
        )

    async def _approve(self, conversation: str, approval_id: str, allowed: bool) -> None:
        params = ids(conversation) | {"approvalId": approval_id, "decision": "allow" if allowed else "deny"}
        with contextlib.suppress(*FAULTS):
            await self._listener.insist("session.approve", params, Empty)


def _inline(file: Attachment) -> InlineAttachment:
    content: Any = Base64(file.content)
    return InlineAttachment(name=file.path, mime_type=file.media_type, content=content)
