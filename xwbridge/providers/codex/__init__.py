"""Codex's app-server, as a child process or behind a WebSocket listener.

`initialize`, then `thread/start` or `thread/resume`, then one `turn/start` for each turn. That is
answered at once: items and their deltas follow as notifications, up to `turn/completed`.
"""

from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from twisted.internet.task import deferLater

from xwbridge.agents.provider import Outcome, Progress, Provider, Task, TaskLost
from xwbridge.config import ProviderSettings
from xwbridge.providers.codex.client import CODEX, CodexClient
from xwbridge.providers.codex.turn import Turn
from xwbridge.providers.pool import Needs, Pool
from xwbridge.wire import websocket
from xwbridge.wire.channel import Channel, Disconnected

#: A turn is given up once its listener has been out of reach for about this many seconds.
RECONNECT_ATTEMPTS = 120


class CodexProvider(Provider):
    takes_tools = True

    def __init__(self, reactor: Any, provider_id: str, settings: ProviderSettings, home: Path) -> None:
        super().__init__(provider_id, settings)
        self.outlives_daemon = bool(settings.url)
        self._reactor, self._home = reactor, home
        self._pool = Pool(reactor, self.label, settings, self._dial, self._greet)
        self._pool.setServiceParent(self)

    @property
    def problem(self) -> str:
        return self._pool.problem

    async def run(self, task: Task, progress: Progress) -> Outcome:
        turn = Turn(progress, task.handle)
        try:
            return await self._pool.run(task, lambda client, server: client.run(task, turn, server))
        except Disconnected:
            if not (self.outlives_daemon and turn.sent):
                raise
        return await self._rejoin(task, turn)

    async def rejoin(self, task: Task, progress: Progress) -> Outcome:
        if not (self.outlives_daemon and task.handle):
            raise TaskLost
        return await self._rejoin(task, Turn(progress, task.handle))

    def release(self, conversation: str, handle: str) -> None:
        self._pool.release(conversation, handle)

    async def _rejoin(self, task: Task, turn: Turn) -> Outcome:
        attempts_left = RECONNECT_ATTEMPTS

        def follow(client: CodexClient, server: object) -> Awaitable[Outcome]:
            nonlocal attempts_left
            attempts_left = RECONNECT_ATTEMPTS
            return client.rejoin(task, turn)

        while attempts_left:
            attempts_left -= 1
            try:
                return await self._pool.run(replace(task, tools=None), follow)
            except Disconnected:
                await deferLater(self._reactor, 1)
        raise TaskLost("Codex's listener stayed out of reach, so the outcome of the turn is unknown.")

    def _dial(self, needs: Needs) -> Channel | Awaitable[Channel]:
        return (
            self._connect()
            if self.settings.url
            else CODEX.launch(self._reactor, self.settings, self._home, {})
        )

    async def _connect(self) -> Channel:
        token = self.settings.token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            return await websocket.connect(self._reactor, self.settings.url, headers, streams_turns=True)
        except Disconnected as error:
            advice = (
                "check that `codex app-server --listen` is running, and the provider's `url` and `token_env`"
            )
            raise Disconnected(f"{error}; {advice}") from None

    async def _greet(self, channel: Channel) -> CodexClient:
        client = CodexClient(self._reactor, channel)
        await client.greet()
        return client
