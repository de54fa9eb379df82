"""Agents that speak the Agent Client Protocol, version 1, on their standard input and output.

`initialize`, then `session/new` or `session/load`, then one `session/prompt` for each turn. Until
that is answered, the agent sends `session/update` and may ask with `session/request_permission`.
"""

from functools import partial
from pathlib import Path
from typing import Any

from twisted.logger import Logger

from xwbridge.agents.provider import Outcome, Progress, Provider, Task
from xwbridge.agents.tools import ToolServer
from xwbridge.config import ProviderSettings
from xwbridge.providers.acp import agents, trust
from xwbridge.providers.acp.client import AcpClient
from xwbridge.providers.pool import USUAL, Needs, Pool
from xwbridge.storage.workers import Workers
from xwbridge.wire.channel import Channel

log = Logger()


class AcpProvider(Provider):
    takes_tools = True

    def __init__(
        self, reactor: Any, provider_id: str, settings: ProviderSettings, home: Path, files: Workers
    ) -> None:
        super().__init__(provider_id, settings)
        self._reactor, self._home, self._files = reactor, home, files
        # The launch line decides the environment. How it behaves follows from what it says it is.
        self._expected = self._agent = agents.expected(provider_id, settings.command)
        self._pool = Pool(reactor, self.label, settings, self._launch, self._greet)
        self._pool.sharing = self._expected.sharing
        self._pool.setServiceParent(self)

    @property
    def problem(self) -> str:
        return self._pool.problem

    async def run(self, task: Task, progress: Progress) -> Outcome:
        outcome = None
        while outcome is None:
            needs = await self._needs_of(task)
            outcome = await self._pool.run(task, partial(self._run_in, task, progress, needs), needs)
        return outcome

    def release(self, conversation: str, handle: str) -> None:
        self._pool.release(conversation, handle)

    async def _run_in(
        self, task: Task, progress: Progress, needs: Needs, client: AcpClient, server: ToolServer | None
    ) -> Outcome | None:
        """None if the process will not do after all: the workspace has changed, or it is another agent."""
        if task.tools and needs != await self._needs_of(task):
            return None
        opens = not client.has_open(task.handle)
        outcome = await client.run(task, progress, server)
        if opens and server and not server.was_reached:
            if client.agent.tools_need_trust and not needs.variables:
                progress.notice(trust.NOTICE)
            elif server.was_reached is not None:
                log.warn("{label} did not connect to the tools that it was handed", label=self.label)
        return outcome

    async def _needs_of(self, task: Task) -> Needs:
        if not (task.tools and self.takes_tools):
            return USUAL
        if not self._agent.keeps_tools_apart:
            return Needs(alone=task.conversation)
        if self._agent.tools_need_trust and await self._files.run(trust.is_safe, task.directory, self._home):
            return Needs(trust.VARIABLES)
        return USUAL

    def _launch(self, needs: Needs) -> Channel:
        asking = agents.asking_variables() if self.settings.approvals == "ask" else {}
        return self._expected.launch(
            self._reactor,
            self.settings,
            self._home,
            agents.safety_variables() | asking | dict(needs.variables),
        )

    async def _greet(self, channel: Channel) -> AcpClient:
        client = AcpClient(self._reactor, channel)
        await client.greet(self._home)
        self._agent, self.takes_tools = client.agent, client.takes_tools
        self._pool.sharing = client.agent.sharing
        return client
