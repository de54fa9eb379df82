"""What a key may see and do. Calls, help, the outline, search and `/~mcp` all ask here.

Rights come from the scopes on a node. A deny on the full path of a command takes that command away.
"""

from collections.abc import Collection

from xwbridge.access.keys import Key
from xwbridge.tree.commands import Command
from xwbridge.tree.errors import denied, not_found
from xwbridge.tree.mount import Mount
from xwbridge.tree.registry import Registry


def holds(key: Key, action: str, node: str, path: str) -> bool:
    """Whether `key` has `action` for `path`, which is the node itself or something of the node's."""
    return key.scopes.allow(action, node) and not key.scopes.deny(action, path)


def require(key: Key, action: str, node: str, path: str) -> None:
    if not holds(key, "read", node, path):
        raise not_found()
    if not holds(key, action, node, path):
        raise denied(f"This key lacks `{action}` on `{path}`")


def is_listed(key: Key, mount: Mount) -> bool:
    """Whether the node shows among its parent's children."""
    return key.may("read", mount.path) and (not mount.handler.holds_tools or key.may("call", mount.path))


def is_described(key: Key, mount: Mount, command: Command) -> bool:
    """Whether the command shows in the help of a node that `key` reads."""
    path = f"{mount.path}/{command.name}"
    return not key.scopes.deny("read", path) and not key.scopes.deny(command.scope, path)


def may_call(key: Key, mount: Mount, commands: Collection[Command]) -> list[bool]:
    """For each of these commands of the node, whether `key` may call it."""
    scopes = {command.scope for command in commands} if is_listed(key, mount) else ()
    held = {scope for scope in scopes if key.may(scope, mount.path)}
    return [command.scope in held and is_described(key, mount, command) for command in commands]


def governing_node(registry: Registry, path: str) -> str:
    """Whose scopes decide about any path: the node that it is part of, or else the path itself."""
    owner = registry.owner(path)
    # Under a directory, an absent path must be judged as a hidden node there would be.
    # Under a remote we cannot tell a node from a command, so there too the whole path decides.
    return owner.path if owner and owner.node.kind not in ("directory", "remote") else path
