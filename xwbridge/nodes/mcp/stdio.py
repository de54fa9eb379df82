"""An MCP server that the configuration file declares, run as a child process."""

import os
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from xwbridge.config import McpServerSettings
from xwbridge.nodes.mcp.tools import McpHandler
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.http import NotSent
from xwbridge.wire.mcp.client import Client
from xwbridge.wire.mcp.sessions import Caller
from xwbridge.wire.mcp.stdio import supervise
from xwbridge.wire.process import Child, Confinement, child_environment, launch

T = TypeVar("T")

# The link's own reason quotes the program's standard error, which is for the operator alone.
_SEE_THE_LOG = "the bridge's log has the reason"


class StdioServer(McpHandler):
    def __init__(self, reactor: Any, path: str, settings: McpServerSettings) -> None:
        super().__init__(path)
        self._reactor, self._settings = reactor, settings

    def start(self, commands_changed: Callable[[], None]) -> None:
        self._link = supervise(self._reactor, f"MCP server {self.path}", self._launch, commands_changed)
        self._link.startService()

    async def close(self) -> None:
        await self._link.stopService()

    async def use(self, caller: Caller | None, work: Callable[[Client], Awaitable[T]]) -> T:
        try:
            client = await self._link.ready()
        except Disconnected:
            raise NotSent(f"its program is not running; {_SEE_THE_LOG}") from None
        try:
            return await work(client)
        except Disconnected:
            raise Disconnected(f"its program ended; {_SEE_THE_LOG}") from None

    def secrets(self) -> Iterable[str]:
        return (os.environ.get(name, "") for name in self._settings.pass_env)

    def _launch(self) -> Child:
        environment = child_environment(self._settings.pass_env)
        confinement = Confinement.ANY if self._settings.confined else Confinement.NONE
        return launch(self._reactor, self._settings.command, environment, Path.cwd(), confinement)
