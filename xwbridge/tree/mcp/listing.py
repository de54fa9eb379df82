"""Which tools a key is shown, and which command a tool's name stands for."""

from typing import Any, Literal

from msgspec import Raw, Struct
from twisted.internet.task import deferLater

from xwbridge.access.keys import Key
from xwbridge.tree import paths, permissions
from xwbridge.tree.commands import DELIVERY_KEY, Command
from xwbridge.tree.errors import HtbpError, not_found
from xwbridge.tree.federation.remote import Remotes
from xwbridge.tree.federation.tools import discover
from xwbridge.tree.mcp import names
from xwbridge.tree.mount import Mount
from xwbridge.tree.tree import Tree
from xwbridge.wire import json

#: How many tools are described before other work gets a turn.
SLICE = 1000

# In words, since model APIs refuse a whole request over a schema property with `~` in its name.
_QUEUEING = {
    "mailbox": f'\n\nThis tool only queues: add "{DELIVERY_KEY}": "mailbox" to its arguments.',
    "both": f'\n\nAdd "{DELIVERY_KEY}": "fallback" to the arguments to queue it if the device is offline.',
}

#: A tool's name, and its definition as JSON.
Entry = tuple[str, bytes]


class Listing:
    """`root` narrows everything to one subtree, and names are then relative to it."""

    def __init__(self, clock: Any, tree: Tree, remotes: Remotes) -> None:
        self._clock, self._tree, self._remotes, self._mounts = clock, tree, remotes, remotes.registry.mounts
        #: By node, root and command. They are the same for every key.
        self._entries: dict[str, dict[str, dict[str, Entry]]] = {}
        self._tagged: dict[str, set[str]] = {}
        remotes.registry.watch(self._changed)
        for path in self._mounts:
            self._changed(path)

    async def prepare(self, key: Key, root: str) -> None:
        """Do the slow part of `entries` ahead of it, a slice at a time."""
        described = 0
        for path in [path for path in self._mounts if root not in self._entries.get(path, ())]:
            mount = self._mounts.get(path)
            if mount and paths.is_within(path, root) and permissions.is_listed(key, mount):
                described += len(self._entries_of(mount, root))
                if described >= SLICE:
                    described = 0
                    await deferLater(self._clock, 0)

    def entries(self, key: Key, root: str) -> list[Entry]:
        return [
            self._entries_of(mount, root)[command.name]
            for mount, command in self._tree.callable_commands(key)
            if paths.is_within(mount.path, root)
        ]

    async def remote_entries(self, key: Key, root: str) -> list[Entry]:
        return [_entry(node, command, root) for node, command in await discover(self._remotes, key, root)]

    async def path_of(self, key: Key, name: str, root: str) -> str:
        """The full path of the command. Only its own node is ever asked for its tools."""
        if path := names.path_of(name, root):
            return path
        failure = not_found()
        if (tag := names.tag_in(name)) is None:
            raise failure
        for node in sorted(self._tagged.get(tag, ())):
            mount = self._mounts.get(node)
            if mount and paths.is_within(node, root) and permissions.is_listed(key, mount):
                try:
                    await mount.current()
                except HtbpError as error:
                    failure = error  # Another node may have the same tag.
                for command, entry in self._entries_of(mount, root).items():
                    if entry[0] == name:
                        return f"{node}/{command}"
        for node, remote in await discover(self._remotes, key, root, lambda at: names.node_tag(at) == tag):
            if names.name_of(node, remote.name, root) == name:
                return f"{node}/{remote.name}"
        raise failure

    def _entries_of(self, mount: Mount, root: str) -> dict[str, Entry]:
        by_root = self._entries.setdefault(mount.path, {}) if self._mounts.get(mount.path) is mount else {}
        if root not in by_root:
            by_root[root] = {name: _entry(mount.path, c, root) for name, c in mount.commands.items()}
        return by_root[root]

    def _changed(self, path: str) -> None:
        self._entries.pop(path, None)
        tag = names.node_tag(path)
        others = self._tagged.pop(tag, set()) - {path}
        if nodes := others | {path} if path in self._mounts else others:
            self._tagged[tag] = nodes


def definition(name: str, description: str, command: Command) -> dict[str, object]:
    tool = {"name": name, "description": description, "inputSchema": _object_schema(command.input_schema)}
    hints = dict(command.hints)
    if command.effect:
        hints["readOnlyHint"] = command.effect == "read"
    if command.effect == "destructive" or command.needs_confirming:
        hints["destructiveHint"] = True
    return tool | {"annotations": hints} if hints else tool


def _entry(node: str, command: Command, root: str) -> Entry:
    name = names.name_of(node, command.name, root)
    about = command.description + _QUEUEING.get(command.delivery or "", "")
    tool = definition(name, f"{about}\n\nHTBP /{node}/{command.name}".lstrip(), command)
    tool["_meta"] = {"io.tool-bridge/path": node, "io.tool-bridge/command": command.name}
    return name, json.encode(tool)


class _Acceptable(Struct):
    """A client refuses the whole listing over one input schema that is not like this."""

    type: Literal["object"]
    properties: dict[str, dict[str, Raw]] = {}
    required: list[str] = []


def _object_schema(schema: Raw) -> object:
    try:
        json.decode(schema, _Acceptable)
    except ValueError:
        return _mended(schema)
    return schema


def _mended(schema: Raw) -> dict[str, Any]:
    try:
        mended = json.decode(schema, dict[str, Any])
    except ValueError:
        mended = {}
    if isinstance(properties := mended.pop("properties", None), dict):
        mended["properties"] = {
            name: part if isinstance(part, dict) else {} for name, part in properties.items()
        }
    if isinstance(required := mended.pop("required", None), list):
        mended["required"] = [name for name in required if isinstance(name, str)]
    return mended | {"type": "object"}
