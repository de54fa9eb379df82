"""Gets a conversation's session on the gateway ready for a task."""

from typing import Any

from msgspec import Struct

from xwbridge.agents.provider import ConversationLost, Progress, Task, TaskFailed
from xwbridge.providers.openclaw.catalogue import LISTING_SECONDS, Catalogue
from xwbridge.providers.openclaw.connection import Connection, Refused
from xwbridge.providers.openclaw.shapes import Agent, Described, Session
from xwbridge.wire import json
from xwbridge.wire.jsonrpc import Empty

#: In every task's session key. It keeps them apart from the gateway's own chats, such as `main`.
TASK_MARK = "xwbridge-task-"

#: This release drops earlier turns from a session, so each turn has to bring the transcript.
_FORGETFUL_RELEASE = "2026.5.2"
_MODELS_NAMED = 8


class Handle(Struct):
    """What is remembered of a conversation and of its latest task."""

    key: str
    session_id: str | None = None
    #: The model that we chose for the session, if any.
    model: str = ""
    task: str = ""
    #: By the gateway's clock, the session's later messages belong to that task.
    after: int = 0

    @classmethod
    def read(cls, text: str) -> "Handle":
        return json.decode(text.encode(), cls)

    def __str__(self) -> str:
        return json.encode(self).decode()


async def describe(connection: Connection, key: str) -> Session | None:
    return (await connection.call("sessions.describe", {"key": key}, Described)).session


class Preparation:
    def __init__(self, catalogue: Catalogue, agent: Agent, task: Task, progress: Progress) -> None:
        self._catalogue, self._agent, self._task, self._progress = catalogue, agent, task, progress
        self._connection = catalogue.connection
        self._key = f"agent:{agent.id}:{TASK_MARK}{task.conversation}"

    async def session(self, *, guarded: bool, shares_directory: bool) -> tuple[Handle, Session]:
        """With `guarded`, the agent asks before it runs a command, where the gateway has such a mode."""
        has_modes = self._connection.hello.protocol >= 4
        guarded = guarded and has_modes and self._agent.default_permission_mode != "read-only"
        if self._task.handle:
            handle, session = await self._resume()
        else:
            handle, session = await self._create(guarded, has_modes and shares_directory)
        if guarded and session.permission_mode not in ("guarded", "read-only"):
            await self._patch(permissionMode="guarded")
        if await self._choose_model(handle):
            session = await describe(self._connection, self._key) or session
        handle.task, handle.after = self._task.id, max(session.updated_at or 0, self._connection.opened_at)
        return handle, session

    async def _resume(self) -> tuple[Handle, Session]:
        handle = Handle.read(self._task.handle)
        if handle.key != self._key or self._connection.hello.server.version == _FORGETFUL_RELEASE:
            raise ConversationLost
        # A message to a session that is gone would start a blank one.
        session = await describe(self._connection, self._key)
        if session is None or session.session_id != handle.session_id:
            raise ConversationLost
        return handle, session

    async def _create(self, guarded: bool, in_directory: bool) -> tuple[Handle, Session]:
        params = {"key": self._key}
        if guarded:
            params["permissionMode"] = "guarded"
        if in_directory:
            params["cwd"] = str(self._task.directory)
        await self._connection.call("sessions.create", params, Empty)
        if (session := await describe(self._connection, self._key)) is None:
            raise TaskFailed("OpenClaw did not keep the session that it made")
        return Handle(self._key, session.session_id), session

    async def _choose_model(self, handle: Handle) -> bool:
        """Whether the session's model has changed."""
        wanted = self._task.model
        model = await self._catalogue.model(wanted) if wanted else None
        if wanted and not model:
            known = ", ".join(model.full_name for model in self._catalogue.models[:_MODELS_NAMED])
            self._progress.notice(
                f"OpenClaw has no model {wanted[:80]!r} and used its default. It has {known}."
            )
        if (name := model.full_name if model else "") == handle.model:
            return False
        try:
            await self._patch(model=name or None)
        except Refused as refusal:
            self._progress.notice(f"OpenClaw did not change its model: {refusal}")
            return False
        handle.model = name
        return True

    async def _patch(self, **fields: Any) -> None:
        await self._connection.call("sessions.patch", {"key": self._key, **fields}, Empty, LISTING_SECONDS)
