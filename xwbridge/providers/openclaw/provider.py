"""The provider: one link to the gateway, shared by every task."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Raw

from xwbridge.agents.provider import Outcome, Progress, Provider, Task, TaskFailed, TaskLost
from xwbridge.config import ProviderSettings
from xwbridge.providers.openclaw.catalogue import Catalogue
from xwbridge.providers.openclaw.connection import Connection, Listener, Refused
from xwbridge.providers.openclaw.handshake import BASIC_SCOPES, FULL_SCOPES, Handshake
from xwbridge.providers.openclaw.identity import Device
from xwbridge.providers.openclaw.request import request_for
from xwbridge.providers.openclaw.run import Run
from xwbridge.providers.openclaw.sessions import Handle, Preparation
from xwbridge.providers.openclaw.shapes import AgentEvent, Approval, ChatEvent
from xwbridge.wire import json, websocket
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.jsonrpc import Empty
from xwbridge.wire.link import Link
from xwbridge.wire.pending import NoAnswer
from xwbridge.wire.waiting import spawn

_CANNOT_ASK = (
    "OpenClaw cannot ask for approval, so it runs no commands: grant the bridge's device operator.admin."
)

_read_chat, _read_agent = json.decoder(ChatEvent), json.decoder(AgentEvent)


class OpenClawProvider(Provider):
    target = "gateway"
    outlives_daemon = True

    def __init__(self, reactor: Any, provider_id: str, settings: ProviderSettings, data_dir: Path) -> None:
        super().__init__(provider_id, settings)
        #: Gets the events about devices, which the gateway sends only on this link.
        self.device_listener: Listener = lambda event, payload: None
        self._reactor = reactor
        self._device = Device(data_dir / "openclaw-device.pem")
        self._catalogue: Catalogue | None = None
        #: By session key. The gateway sends the events of all its sessions to everybody.
        self._runs: dict[str, Run] = {}
        self.link = self._new_link(self.label, FULL_SCOPES, self._on_event)

    def limited_link(self, listener: Listener) -> Link[Connection]:
        """One more link, on which the gateway itself refuses what needs more than reading and writing."""
        return self._new_link(f"{self.label}'s control plane", BASIC_SCOPES, listener)

    @property
    def problem(self) -> str:
        return self.link.problem

    async def workspace_root(self, agent_id: str) -> Path | None:
        catalogue = await self._ready()
        return await catalogue.root(await catalogue.agent(agent_id))

    async def run(self, task: Task, progress: Progress) -> Outcome:
        catalogue = await self._ready()
        hello = catalogue.connection.hello
        agent = await catalogue.agent(task.agent_id)
        shared = await catalogue.root(agent) is not None
        if guarded := self.settings.approvals == "ask":
            await catalogue.check_that_it_asks(agent)
        preparation = Preparation(catalogue, agent, task, progress)
        handle, session = await preparation.session(guarded=guarded, shares_directory=shared)
        if guarded and not task.handle and hello.protocol >= 4 and "operator.admin" not in hello.auth.scopes:
            progress.notice(_CANNOT_ASK)
        image_limit = hello.policy.attachments.max_image_bytes
        request = request_for(
            task, handle.key, session.thinking_options, image_limit, shares_directory=shared
        )
        await progress.remember(str(handle))
        return await self._follow(handle, progress, request)

    async def rejoin(self, task: Task, progress: Progress) -> Outcome:
        # The handle names a task just before it is sent.
        if not task.handle or (handle := Handle.read(task.handle)).task != task.id:
            raise TaskLost
        return await self._follow(handle, progress, None)

    def release(self, conversation: str, handle: str) -> None:
        if handle:
            spawn(self._delete(Handle.read(handle).key))

    def _new_link(self, label: str, scopes: tuple[str, ...], listener: Listener) -> Link[Connection]:
        handshake = Handshake(self._reactor, self.settings, self._device, scopes, listener)
        link: Link[Connection] = Link(
            self._reactor,
            label,
            # Ticks show that the gateway is alive.
            lambda: websocket.connect(self._reactor, self.settings.url, pings=False, streams_turns=True),
            handshake.greet,
        )
        link.setServiceParent(self)
        return link

    async def _ready(self) -> Catalogue:
        try:
            connection = await self.link.ready()
        except Disconnected as error:
            raise TaskFailed(f"{self.label} is unavailable: {error}", "PROVIDER_UNAVAILABLE") from None
        if self._catalogue is None or self._catalogue.connection is not connection:
            self._catalogue = Catalogue(self._reactor, connection, self.settings.url)
        return self._catalogue

    async def _follow(
        self, handle: Handle, progress: Progress, request: tuple[str, dict[str, object]] | None
    ) -> Outcome:
        self._runs[handle.key] = run = Run(self._reactor, self.link, handle, progress)
        try:
            return await run.follow(request)
        finally:
            if self._runs.get(handle.key) is run:
                del self._runs[handle.key]

    async def _delete(self, key: str) -> None:
        with suppress(Disconnected, NoAnswer, Refused):
            await (await self.link.ready()).call("sessions.delete", {"key": key}, Empty)

    def _on_event(self, event: str, payload: Raw) -> None:
        if event == "chat":
            if run := self._runs.get((chat := _read_chat(payload)).session_key):
                run.on_chat(chat)
        elif event == "agent":
            if run := self._runs.get((step := _read_agent(payload)).session_key):
                run.on_agent(step)
        elif event in ("exec.approval.requested", "exec.approval.resolved"):
            self._on_approval(event, json.decode(payload, Approval))
        elif event.startswith("device.pair."):
            self.device_listener(event, payload)

    def _on_approval(self, event: str, approval: Approval) -> None:
        if run := self._runs.get(approval.request.session_key or ""):
            if event == "exec.approval.requested":
                run.questions.requested(approval)
            else:
                run.questions.resolved(approval.id)
