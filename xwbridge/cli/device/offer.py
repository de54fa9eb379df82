"""All that the device exposes: how it is declared in a hello, and how a call finds its command."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw
from twisted.application.service import Service
from twisted.internet.defer import CancelledError, Deferred, gatherResults
from twisted.logger import Logger

from xwbridge.access.keys import Key
from xwbridge.cli.device.files import Files
from xwbridge.cli.device.gateway import DeviceCall, Gateway
from xwbridge.cli.device.programs import Programs
from xwbridge.cli.device.settings import DeviceSettings
from xwbridge.nodes.device import frames
from xwbridge.nodes.mcp.stdio import StdioServer
from xwbridge.storage.workers import Workers
from xwbridge.tree import results
from xwbridge.tree.commands import Arguments, Command, declared_commands
from xwbridge.tree.errors import HtbpError, not_found
from xwbridge.tree.mount import Mount
from xwbridge.tree.node import DECLARED, Node
from xwbridge.wire.waiting import spawn

MAX_ERROR_CHARACTERS = 4000

log = Logger()


class Offer(Service):
    def __init__(self, reactor: Any, settings: DeviceSettings, gateway: Gateway, workers: Workers) -> None:
        #: Called when `expose` may give something else than before.
        self.on_change: Callable[[], object] = lambda: None
        self.files = Files(workers, settings.directories, gateway.upload)
        self._reactor, self._settings, self._url = reactor, settings, gateway.url
        programs = Programs(reactor, settings.commands, self.files)
        self._tools = programs.tools()
        self._own = {f"run/{tool.name}": tool for tool in self._tools}
        if settings.commands:
            self._own["shell/exec"] = Command(name="exec", run=programs.exec)
        if settings.directories:
            self._own |= {f"fs/{verb.name}": verb for verb in declared_commands(self.files)}
        self._servers: dict[str, Mount] = {}
        for name, server in settings.mcp_servers.items():
            node = Node(f"mcp/{name}", "tool", server.description or name, DECLARED, "", "")
            self._servers[node.path] = Mount(reactor, node, StdioServer(reactor, name, server))

    def startService(self) -> None:
        super().startService()
        for mount in self._servers.values():
            mount.start(self._keep_fresh)

    def stopService(self) -> Deferred[Any]:
        super().stopService()
        return gatherResults([spawn(mount.close()) for mount in self._servers.values()])

    async def settle(self) -> None:
        """Wait for the MCP servers' tools: a hello without them would take them out of the tree."""
        listings = [Deferred.fromCoroutine(mount.current()) for mount in self._servers.values()]
        await gatherResults([listing.addErrback(lambda f: f.trap(HtbpError)) for listing in listings], True)

    def expose(self) -> frames.Expose:
        commands, directories = self._settings.commands, self._settings.directories
        nodes = [_node(m.path, m.node.description, list(m.commands.values())) for m in self._servers.values()]
        read_only = not any(directory.writable for directory in directories.values())
        return frames.Expose(
            shell=frames.ExposedShell(tuple(commands)) if commands else None,
            fs=frames.ExposedFiles(tuple(directories), read_only) if directories else None,
            nodes=(*nodes, *([_node("run", "The allowed commands", self._tools)] if commands else [])),
        )

    async def find(self, path: str) -> Command:
        """Raises `not_found`, or `unavailable` while its MCP server does not run."""
        if command := self._own.get(path):
            return command
        node, _, name = path.rpartition("/")
        if server := self._servers.get(node):
            return await server.command(name)
        raise not_found(f"The device does not expose `{path}`")

    async def run(
        self, command: Command, arguments: Arguments, caller: frames.Caller, capability: str = ""
    ) -> Raw:
        """Raises `HtbpError`."""
        call = DeviceCall(Key(caller.key_id, caller.owner), lambda: self._url, capability=capability)
        try:
            encoded, has_failed = results.reduce(await command.run(arguments, call))
        except (HtbpError, CancelledError):
            raise
        except Exception:
            log.failure("{name} failed", name=command.name)
            raise HtbpError("internal", "Internal error; the device's log has the details") from None
        value = encoded.decode(errors="replace")  # One bad byte would end the socket.
        if has_failed:
            raise HtbpError("internal", f"The tool reported an error: {value[:MAX_ERROR_CHARACTERS]}")
        return Raw(value.encode())

    def _keep_fresh(self, mount: Mount) -> None:
        if mount.stale:
            self._reactor.callLater(0, lambda: self.running and mount.refresh())
        else:
            self.on_change()


def _node(path: str, description: str, tools: list[Command]) -> frames.ExposedNode:
    specs = tuple(
        frames.ToolSpec(
            tool.name, tool.description, tool.input_schema, tool.output_schema, tool.effect, delivery="both"
        )
        for tool in tools
    )
    return frames.ExposedNode(path, "tool", description, cmds=specs)
