"""One ACP agent process, and the sessions that are open in it."""

import re
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred, succeed

from xwbridge import __version__
from xwbridge.agents.provider import ConversationLost, Outcome, Progress, Task, TaskFailed
from xwbridge.agents.tools import ToolServer
from xwbridge.providers.acp import agents
from xwbridge.providers.acp.messages import (
    AUTH_REQUIRED,
    PROTOCOL_VERSION,
    Capabilities,
    Greeting,
    Notification,
    PermissionRequest,
    SessionState,
)
from xwbridge.providers.acp.session import Session
from xwbridge.providers.acp.turn import NOT_ANSWERED
from xwbridge.providers.client import Client
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.jsonrpc import Call, Handler, Peer, RpcError
from xwbridge.wire.spliced import Base64

_BAD_CREDENTIALS = re.compile(
    r"\b401\b|unauthori[sz]ed|authenticat|(invalid|incorrect) api.key|api.key (is missing|not valid)",
    re.IGNORECASE,
)


class AcpClient(Client):
    def __init__(self, clock: Any, channel: Channel) -> None:
        requests = {"session/request_permission": Handler(PermissionRequest, self._on_question)}
        notifications = {"session/update": Handler(Notification, self._on_update)}
        super().__init__(Peer(clock, channel, requests, notifications))
        self.agent = agents.Agent()
        self._clock = clock
        self._can = Capabilities()
        self._sessions: dict[str, Session] = {}

    async def greet(self, home: Path) -> None:
        """Raises `Disconnected` if the agent is of no use."""
        hello = {
            "protocolVersion": PROTOCOL_VERSION,
            "clientCapabilities": {},
            "clientInfo": {"name": "xwbridge", "version": __version__},
        }
        greeting = await self.request("initialize", hello, Greeting)
        if greeting.protocol_version != PROTOCOL_VERSION:
            raise Disconnected(f"it speaks ACP version {greeting.protocol_version}, not {PROTOCOL_VERSION}")
        self.agent = agents.named(greeting.agent_info.name if greeting.agent_info else "")
        self._can, self.tool_patience = greeting.agent_capabilities, self.agent.tool_patience
        try:
            # An agent that is logged out refuses this.
            trial = await self._new_session(home, None)
        except RpcError as error:
            raise Disconnected(self.agent.logged_out(_reason(error))) from None
        await self.release(trial.id)
        if self.agent.needs_safety_variables and not agents.got_safety_variables(trial.modes):
            names = " and ".join(agents.safety_variables())
            raise Disconnected(f"it would act without asking; make its `command` pass on {names} unchanged")

    @property
    def takes_tools(self) -> bool:
        """Hermes does, and does not say so."""
        return self._can.mcp_capabilities.http or self.agent.keeps_tools_apart

    def has_open(self, handle: str) -> bool:
        return handle in self._sessions

    async def run(self, task: Task, progress: Progress, server: ToolServer | None) -> Outcome:
        server = server if self.takes_tools else None
        try:
            session = self._sessions.get(task.handle) or await self._open(task, progress, server)
            await self._choose_model(session, task, progress)
            if server and session.lost_server:
                await self._hand_over_again(session, task, server)
            await session.set_thinking(task.thinking)
            await session.prompt(self._blocks(task, progress), progress)
        except RpcError as error:
            raise self._failure(_reason(error), error.code in (AUTH_REQUIRED, 401)) from None
        except TaskFailed as error:
            raise self._failure(str(error), False) from None
        return Outcome(model=session.model)

    def release(self, handle: str) -> Deferred[object]:
        if self._sessions.pop(handle, None) and self._can.session_capabilities.close is not None:
            return self.attempt("session/close", {"sessionId": handle})
        return succeed(None)

    async def _open(self, task: Task, progress: Progress, server: ToolServer | None) -> Session:
        opening = self._resume(task, server) if task.handle else self._new_session(task.directory, server)
        session = await opening
        session.server = server
        if not task.handle:
            await progress.remember(session.id)
        return session

    async def _new_session(self, directory: Path, server: ToolServer | None) -> Session:
        return await self._adopt(await self.request("session/new", _place(directory, server), SessionState))

    async def _hand_over_again(self, session: Session, task: Task, server: ToolServer) -> None:
        params = {"sessionId": session.id, **_place(task.directory, server)}
        await self.request("session/load", params, object)
        session.lost_server = False

    async def _resume(self, task: Task, server: ToolServer | None) -> Session:
        # Resuming spares the replay of the history that loading brings.
        resumes = self._can.session_capabilities.resume is not None and not self.agent.pretends_to_resume
        if not resumes and not self._can.load_session:
            raise ConversationLost
        params = {"sessionId": task.handle, **_place(task.directory, server)}
        method = "session/resume" if resumes else "session/load"
        try:
            answer: Any = await self.request(method, params, SessionState | None)  # type: ignore[arg-type]
        except RpcError as error:
            if error.code == AUTH_REQUIRED:
                raise
            raise ConversationLost from None
        state = answer or SessionState()
        if self.agent.pretends_to_resume and not state.modes:
            raise ConversationLost
        state.session_id = task.handle
        session = await self._adopt(state)
        await session.settle()
        return session

    async def _adopt(self, state: SessionState) -> Session:
        mode = self.agent.asking_mode
        if mode and state.modes and state.modes.current_mode_id != mode:
            await self.request("session/set_mode", {"sessionId": state.session_id, "modeId": mode}, object)
        session = self._sessions[state.session_id] = Session(self._clock, self, self.agent, state)
        return session

    async def _choose_model(self, session: Session, task: Task, progress: Progress) -> None:
        if model := task.model or session.first_model:
            try:
                await session.set_model(model)
            except RpcError as error:
                used = session.model or "its own"
                progress.notice(
                    f"The agent did not take the model {model} ({_reason(error)}), and used {used}."
                )

    def _blocks(self, task: Task, progress: Progress) -> list[object]:
        # An agent takes a prompt that starts like this for a command of its own.
        text = f"Message:\n{task.prompt}" if re.match(r"\s*[/$]", task.prompt) else task.prompt
        images = [attachment for attachment in task.attachments if attachment.is_image]
        if images and not self._can.prompt_capabilities.image:
            progress.notice("This agent cannot be shown images. They are in its workspace as files.")
            images = []
        blocks: list[object] = [{"type": "text", "text": text}]
        for image in images:
            blocks.append({"type": "image", "mimeType": image.media_type, "data": Base64(image.content)})
        return blocks

    def _failure(self, reason: str, logged_out: bool) -> TaskFailed:
        if logged_out or _BAD_CREDENTIALS.search(reason):
            # Only a new process reads new credentials.
            self.unfit.fire("its credentials were refused")
            reason = self.agent.logged_out(reason)
        return TaskFailed(reason)

    def _on_update(self, notification: Notification) -> None:
        if session := self._sessions.get(notification.session_id):
            session.on_update(notification.update)

    def _on_question(self, request: PermissionRequest, call: Call) -> object:
        session = self._sessions.get(request.session_id)
        if not (session and session.turn):
            return NOT_ANSWERED
        is_ours = session.server is not None and session.server.name == request.tool_call.mcp_server
        return session.turn.on_question(request, is_ours=is_ours)


def _place(directory: Path, server: ToolServer | None) -> dict[str, object]:
    servers = []
    if server:
        headers = [{"name": "Authorization", "value": f"Bearer {server.secret}"}]
        servers.append({"type": "http", "name": server.name, "url": server.url, "headers": headers})
    return {"cwd": str(directory), "mcpServers": servers}


def _reason(error: RpcError) -> str:
    """The ACP libraries call every exception "Internal error", and put its text beside or after that."""
    details = error.data.get("details") if isinstance(error.data, dict) else None
    return details if isinstance(details, str) else error.message.removeprefix("Internal error: ")
