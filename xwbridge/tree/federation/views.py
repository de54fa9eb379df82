"""A remote's help and outline: checked, moved under its mount, and pruned for one key."""

from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import urlencode

from attrs import evolve
from msgspec.structs import replace

from xwbridge.access.keys import Key
from xwbridge.tree import paths
from xwbridge.tree.errors import HtbpError, not_found
from xwbridge.tree.federation.hops import Budget, RemoteFailure, bad_reply
from xwbridge.tree.federation.policy import shares
from xwbridge.tree.federation.remote import Remote, Remotes
from xwbridge.tree.pages import MAX_DEPTH, CommandHelp, Heading, Help, Outline
from xwbridge.wire.parallel import gather

T = TypeVar("T")
Entry = TypeVar("Entry", Heading, Outline)

#: How long a request about one remote path waits for it.
PATIENCE_SECONDS = 20
MAX_HELP_BYTES, MAX_OUTLINE_BYTES = 8 << 20, 4 << 20
MAX_OUTLINE_NODES = 1000

TOOL_KINDS = ("mcp", "http", "tool", "device")


async def help_of(
    remotes: Remotes,
    remote: Remote,
    key: Key,
    path: str,
    budget: Budget,
    query: Mapping[str, int] | None = None,
    limit: int = MAX_HELP_BYTES,
) -> Help:
    """Its `hint` still speaks of the remote's own paths. Raises `HtbpError`."""
    verb = f"~help?{urlencode(query)}" if query else "~help"
    page = await _fetch(remote, key, path, verb, Help, budget, limit)
    _check_subject(remote, page.node.path, path)
    cmds = [_command(remote, path, command) for command in page.cmds]
    shown = [
        command for command in cmds if _is_described(key, command) and remotes.at(command.path[1:]) is remote
    ]
    if not shown and any(command.path[1:] == path for command in cmds):
        raise not_found()
    children = _listed(remotes, remote, key, _children(remote, path, page.children))
    return replace(page, node=replace(page.node, path=path), cmds=shown, children=children)


async def outline_of(
    remotes: Remotes, remote: Remote, key: Key, path: str, levels: int, budget: Budget
) -> Outline:
    """Raises `HtbpError`."""
    # One level more than is shown, or `truncated` would betray children that this key may not see.
    verb = f"~tree?depth={min(levels + 1, MAX_DEPTH)}"
    top = await _fetch(remote, key, path, verb, Outline, budget, MAX_OUTLINE_BYTES)
    _check_subject(remote, top.path, path)
    top.path = path
    waiting, count = [top], 1
    while waiting:
        node = waiting.pop()
        if (count := count + len(node.children or ())) > MAX_OUTLINE_NODES:
            raise bad_reply(f"it has over {MAX_OUTLINE_NODES} nodes")
        node.children = _listed(remotes, remote, key, _children(remote, node.path, node.children))
        waiting += node.children
    return top


async def outlines_of(
    remotes: Remotes, key: Key, wanted: list[tuple[Remote, int]], budget: Budget
) -> dict[str, Outline]:
    """So many levels of each remote, by mount. One that fails or is slow is left out."""
    found: dict[str, Outline] = {}

    async def fetch(job: tuple[tuple[Remote, int], int]) -> None:
        (remote, levels), sources = job
        try:
            own = evolve(budget, sources=sources)
            found[remote.path] = await outline_of(remotes, remote, key, remote.path, levels, own)
        except HtbpError:
            return

    await gather(fetch, zip(wanted, shares(budget.sources - 1, len(wanted)), strict=True), budget.sources)
    return found


async def _fetch(
    remote: Remote, key: Key, path: str, verb: str, shape: type[T], budget: Budget, limit: int
) -> T:
    remote.require_read(key, path)
    try:
        return await remote.ask(remote.target(path, verb), shape, budget, limit)
    except RemoteFailure as failure:
        # In our own words, so that what is absent there looks like what is hidden here.
        raise not_found() if failure.answered == 404 else failure from None


def _check_subject(remote: Remote, own: str, path: str) -> None:
    if remote.rebase(own) != path:
        raise bad_reply("it is about another node")


def _command(remote: Remote, subject: str, command: CommandHelp) -> CommandHelp:
    path = remote.rebase(command.path.removeprefix("/"))
    node, _, name = path.rpartition("/")
    if command.path[:1] != "/" or path == remote.path or subject not in (node, path) or name != command.name:
        raise bad_reply("it has a command outside its node")
    return replace(command, path=f"/{path}")


def _is_described(key: Key, command: CommandHelp) -> bool:
    path, deny = command.path[1:], key.scopes.deny
    return not (
        deny("read", paths.parent(path))
        or any(deny(action, path) for action in {"read", "call", command.scope})
    )


def _children(remote: Remote, path: str, children: list[Entry] | None) -> list[Entry]:
    found = {remote.rebase(child.path): child for child in children or ()}
    if len(found) < len(children or ()) or any(paths.parent(child) != path for child in found):
        raise bad_reply("it has a child that is repeated or not directly under its parent")
    return [replace(found[child], path=child) for child in sorted(found)]


def _listed(remotes: Remotes, remote: Remote, key: Key, children: list[Entry]) -> list[Entry]:
    return [
        child
        for child in children
        if remote.holds(key, "read", child.path)
        and (child.kind not in (*TOOL_KINDS, "remote") or remote.holds(key, "call", child.path))
        and remotes.at(child.path) is remote
    ]
