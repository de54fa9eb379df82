"""The tree as one caller meets it. Every surface invokes commands through here."""

from itertools import compress

from msgspec import Raw
from twisted.internet.defer import gatherResults

from xwbridge.access.keys import Key
from xwbridge.observe import audit
from xwbridge.tree import permissions
from xwbridge.tree.commands import DELIVERY_KEY, Arguments, Call, Command
from xwbridge.tree.drain import InFlight
from xwbridge.tree.errors import invalid, not_found, parse
from xwbridge.tree.mount import Mount
from xwbridge.tree.registry import Registry


def parse_arguments(body: bytes | Raw) -> Arguments:
    """An empty body stands for `{}`."""
    return parse(body, Arguments) if body else {}


class Tree:
    """Paths are normalised. Every method raises `HtbpError`."""

    def __init__(self, registry: Registry, in_flight: InFlight) -> None:
        self._registry, self.in_flight = registry, in_flight

    def visible(self, key: Key, path: str) -> Mount:
        mount = self._registry.mounts.get(path)
        if mount is None or not key.may("read", path):
            raise not_found()
        return mount

    async def resolve(self, key: Key, path: str) -> Command:
        """The command at this full path, provided that `key` may call it."""
        node, _, name = path.rpartition("/")
        mount = self._registry.mounts.get(node)
        if mount is None:
            raise not_found()
        # Judged before the name is looked up, so that a refused caller never makes us ask the upstream.
        checked = "call" if mount.handler.holds_tools else "read"
        permissions.require(key, checked, node, path)
        command = await mount.command(name)
        if command.scope != checked:
            permissions.require(key, command.scope, node, path)
        return command

    async def invoke(self, command: Command, arguments: Arguments, call: Call) -> object:
        """Run a command that `resolve` has just given. `results.reduce` encodes what it returns."""
        for name in arguments:
            if name.startswith("~") and not (name == DELIVERY_KEY and command.delivery):
                raise invalid(f"`{name}` is a control key that this command does not take")
        if command.scope == "admin" and command.effect != "read":
            audit.note(change=True)
        with self.in_flight.rationed(call.key.account, call.size):
            return await command.run(arguments, call)

    async def settle(self, key: Key) -> None:
        """Bring the tools that `key` sees up to date, without waiting long for a slow upstream."""
        if due := [mount for mount in self._registry.stale if permissions.is_listed(key, mount)]:
            await gatherResults([mount.refresh() for mount in due])

    def callable_commands(self, key: Key) -> list[tuple[Mount, Command]]:
        """All that `key` may call, builtins included, in no set order. `settle` first."""
        found = []
        for mount in self._registry.mounts.values():
            commands = mount.commands.values()
            found += [(mount, c) for c in compress(commands, permissions.may_call(key, mount, commands))]
        return found

    async def authorize(self, path: str, redirect_uri: str | None, call: Call) -> object:
        mount = self.visible(call.key, path)
        permissions.require(call.key, "register", path, path)
        return await mount.handler.authorize(redirect_uri, call)
