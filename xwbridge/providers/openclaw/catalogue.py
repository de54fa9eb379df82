"""A gateway's agents and models, and where its agents' workspaces are. It lasts for one connection."""

import os
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from twisted.internet.threads import deferToThreadPool

from xwbridge.agents.provider import TaskFailed
from xwbridge.providers.openclaw.connection import Connection
from xwbridge.providers.openclaw.policy import HOW_TO_MAKE_IT_ASK, Policy
from xwbridge.providers.openclaw.shapes import Agent, Agents, Model, Models

FOLDER = "xwbridge"
# Listing its models stalls an older gateway for a long time, and the app names a model on every turn.
LISTING_SECONDS, RELIST_SECONDS = 180, 600


class Catalogue:
    def __init__(self, reactor: Any, connection: Connection, url: str) -> None:
        self.connection = connection
        self._reactor = reactor
        self._is_local = _is_loopback(urlsplit(url).hostname or "")
        self._agents: dict[str, Agent] = {}
        self._roots: dict[str, Path | None] = {}
        self.models: list[Model] = []
        self._relist_at = 0.0
        self._policy = Policy()

    async def agent(self, agent_id: str) -> Agent:
        """An empty id means the default agent. Protocol 3 would run an unknown one without a word."""
        if (name := agent_id.strip().lower()) not in self._agents:
            listed = await self.connection.call("agents.list", {}, Agents)
            self._agents = {agent.id: agent for agent in listed.agents}
            self._agents[""] = self._agents.get(listed.default_id, Agent(listed.default_id))
        if name not in self._agents:
            known = ", ".join(filter(None, self._agents))
            raise TaskFailed(f"OpenClaw has no agent {agent_id[:80]!r}; it has {known}")
        return self._agents[name]

    async def model(self, name: str) -> Model | None:
        """By `provider/id`, or by id alone. The gateway itself accepts any name, and fails later."""
        if not self._find_model(name) and self._reactor.seconds() >= self._relist_at:
            self.models = (await self.connection.call("models.list", {}, Models, LISTING_SECONDS)).models
            self._relist_at = self._reactor.seconds() + RELIST_SECONDS
        return self._find_model(name)

    async def check_that_it_asks(self, agent: Agent) -> None:
        """Raises `TaskFailed`. From protocol 4 on, a session can be made to ask."""
        if self.connection.hello.protocol < 4 and not self._policy.asks(agent.id):
            self._policy = await self.connection.call("config.get", {}, Policy, LISTING_SECONDS)
            if not self._policy.asks(agent.id):
                raise TaskFailed(HOW_TO_MAKE_IT_ASK)

    async def root(self, agent: Agent) -> Path | None:
        """Our folder in the agent's workspace, if both we and the gateway can use it."""
        if agent.id not in self._roots:
            workspace, pool = Path(agent.workspace), self._reactor.getThreadPool()
            usable = self._is_local and await deferToThreadPool(self._reactor, pool, _is_ours, workspace)
            self._roots[agent.id] = workspace / FOLDER if usable else None
        return self._roots[agent.id]

    def _find_model(self, name: str) -> Model | None:
        wanted = name.strip().lower()
        by_full_name = (model for model in self.models if model.full_name.lower() == wanted)
        by_id = (model for model in self.models if model.id.lower() == wanted)
        return next(by_full_name, None) or next(by_id, None)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_ours(workspace: Path) -> bool:
    """A gateway that runs as another user could not write in the folders that we make."""
    try:
        # A new gateway makes its workspace only at its first run.
        place = workspace if workspace.exists() else workspace.parent
        return place.is_absolute() and place.stat().st_uid == os.geteuid() and os.access(place, os.W_OK)
    except OSError:
        return False
