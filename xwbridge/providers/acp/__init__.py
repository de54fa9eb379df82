"""Agents that speak the Agent Client Protocol, version 1, on their standard input and output.

`initialize`, then `session/new` or `session/load`, then one `session/prompt` for each turn. Until
that is answered, the agent sends `session/update` and may ask with `session/request_permission`.
"""

from pathlib import Path
from typing import Any

from xwbridge.agents.provider import Outcome, Progress, Provider, Task
from xwbridge.config import ProviderSettings
from xwbridge.providers.acp import agents
from xwbridge.providers.acp.client import AcpClient
from xwbridge.providers.pool import Pool
from xwbridge.wire.channel import Channel


class AcpProvider(Provider):
    def __init__(self, reactor: Any, provider_id: str, settings: ProviderSettings, home: Path) -> None:
        super().__init__(provider_id, settings)
        self._reactor, self._home = reactor, home
        # The launch line decides the environment. How it behaves follows from what it says it is.
        self._expected = agents.expected(provider_id, settings.command)
        self._pool = Pool(reactor, self.label, settings, self._launch, self._greet)
        self._pool.sharing = self._expected.sharing
        self._pool.setServiceParent(self)

    @property
    def problem(self) -> str:
        return self._pool.problem

    async def run(self, task: Task, progress: Progress) -> Outcome:
        return await self._pool.run(task, lambda client: client.run(task, progress))

    def release(self, conversation: str, handle: str) -> None:
        self._pool.release(conversation, handle)

    def _launch(self) -> Channel:
        asking = agents.asking_variables() if self.settings.approvals == "ask" else {}
        return self._expected.launch(
            self._reactor, self.settings, self._home, agents.safety_variables() | asking
        )

    async def _greet(self, channel: Channel) -> AcpClient:
        client = AcpClient(self._reactor, channel)
        await client.greet(self._home)
        self._pool.sharing = client.agent.sharing
        return client
