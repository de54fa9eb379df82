"""`system/registry`."""

from msgspec import Raw

from xwbridge.access.keys import Key
from xwbridge.tree import paths
from xwbridge.tree.commands import OK, Call, command
from xwbridge.tree.errors import not_found
from xwbridge.tree.mount import Mount
from xwbridge.tree.node import Handler, NodeInput
from xwbridge.tree.paging import Page, Paged, Pager
from xwbridge.tree.registrar import Registrar, shown
from xwbridge.tree.registry import Registry
from xwbridge.wire import json
from xwbridge.wire.shapes import Strict


class NodeListing(Paged, frozen=True):
    prefix: str = ""


class NodePath(Strict, frozen=True):
    path: str


class NodeUpdate(NodePath, frozen=True):
    patch: dict[str, Raw]


class RegistryCommands(Handler):
    """Mount, change and remove nodes"""

    def __init__(self, registry: Registry, registrar: Registrar, pager: Pager) -> None:
        self._mounts, self._registrar, self._pager = registry.mounts, registrar, pager

    @command("read", effect="read", returns="A page of nodes, in path order")
    async def list_(self, arguments: NodeListing, call: Call) -> object:
        """List the nodes that this key may read, at or under `prefix`."""
        prefix = paths.normalise(arguments.prefix)
        mounts = (mount for path, mount in self._mounts.items() if paths.is_within(path, prefix))
        readable = (mount for mount in mounts if call.key.may("read", mount.path))
        page = self._pager.page(f"nodes {prefix}", arguments.opts, readable, lambda mount: mount.path)
        return Page([_with_presence(call.key, mount) for mount in page.items], page.cursor)

    @command("read", effect="read", returns="The node")
    async def get(self, arguments: NodePath, call: Call) -> object:
        """Show one node. Its configuration needs `register` or `admin` on the node."""
        path = paths.normalise(arguments.path)
        if path not in self._mounts or not call.key.may("read", path):
            raise not_found()
        return _with_presence(call.key, self._mounts[path])

    @command("register", effect="write", returns="The node")
    async def write(self, arguments: NodeInput, call: Call) -> object:
        """Mount a node, or replace the one at its path. This also needs `register` on that path."""
        return shown(call.key, await self._registrar.write(call.key, arguments))

    @command("register", effect="write", returns="The node")
    async def update(self, arguments: NodeUpdate, call: Call) -> object:
        """Replace some of a node's top-level fields."""
        return shown(
            call.key, await self._registrar.update(call.key, paths.normalise(arguments.path), arguments.patch)
        )

    @command("register", effect="destructive")
    async def delete(self, arguments: NodePath, call: Call) -> object:
        """Remove a node that has no children."""
        await self._registrar.delete(call.key, paths.normalise(arguments.path))
        return OK


def _with_presence(key: Key, mount: Mount) -> object:
    node, device, presence = shown(key, mount.node), mount.node.device, mount.handler.presence()
    if not (device and presence):
        return node
    live = {"deviceId": device.id, "online": presence.state != "offline", "lastSeenAt": presence.last_seen_at}
    return json.decode(json.encode(node), dict[str, Raw]) | live
