"""`agents/<id>`. The docstrings are what a model reads."""

import uuid

from msgspec.structs import replace

from xwbridge.agents.provider import Provider
from xwbridge.app.nodes.dispatch import Dispatcher
from xwbridge.app.nodes.shapes import Cancel, Close, Get, Run
from xwbridge.tree.commands import Call, command
from xwbridge.tree.node import Handler
from xwbridge.tree.registry import Registry

_RESULT = "{sessionId, status, output, artifacts}, and `error` or `approval` where the status calls for one"


class AgentNode(Handler):
    holds_tools = True

    def __init__(self, provider: Provider, dispatcher: Dispatcher) -> None:
        self._provider, self._dispatcher = provider, dispatcher

    def declare_in(self, registry: Registry) -> None:
        description = f"Hand a task to the agent {self._provider.label}"
        registry.declare(f"agents/{self._provider.id}", "tool", description, self, own=True)

    @command("call", effect="write", returns=_RESULT)
    async def run(self, arguments: Run, call: Call) -> object:
        """Give this agent a task, and wait for its answer and the files that it made.

        Status `waiting` means that a person must answer `approval` first. After that, or after
        status `running`, call `get` with `waitSeconds` for the result.
        """
        named = replace(arguments, session_id=arguments.session_id or str(uuid.uuid4()))
        return await self._dispatcher.send(self._provider.id, named, call)

    @command("call", effect="read", returns=_RESULT)
    async def get(self, arguments: Get, call: Call) -> object:
        """Show the result of a session's latest task, or how far it has come."""
        return await self._dispatcher.send(self._provider.id, arguments, call)

    @command("call", effect="write", returns="{cancelled}")
    async def cancel(self, arguments: Cancel, call: Call) -> object:
        """Stop a session's running task, and those queued behind it."""
        return await self._dispatcher.send(self._provider.id, arguments, call)

    @command("call", effect="write", returns="{closed}")
    async def close_(self, arguments: Close, call: Call) -> object:
        """End a session. The agent forgets it."""
        return await self._dispatcher.send(self._provider.id, arguments, call)
