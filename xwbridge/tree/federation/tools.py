"""Remote commands as `Command`s, for `/~mcp` and for the schemas of search hits."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import cast, get_args

from xwbridge.access.keys import Key
from xwbridge.observe import audit
from xwbridge.tree import paths
from xwbridge.tree.commands import Command, Delivery, Effect
from xwbridge.tree.errors import HtbpError, not_found
from xwbridge.tree.federation import calls, views
from xwbridge.tree.federation.hops import DIRECT, Budget
from xwbridge.tree.federation.remote import Remote, Remotes
from xwbridge.tree.oversight import OverseenKey
from xwbridge.tree.pages import MAX_DEPTH, CommandHelp
from xwbridge.tree.tree import Tree
from xwbridge.wire.parallel import gather

#: For each remote. With the outline that finds them, that makes 32 requests.
MAX_NODES = 31
MAX_NODE_BYTES = 2 << 20
MAX_TOOLS = 5000


async def resolve_anywhere(tree: Tree, remotes: Remotes, key: Key, path: str) -> Command:
    audit.note(target=path)
    command = await _find(tree, remotes, key, path)
    if isinstance(key, OverseenKey):
        return key.oversee(path, command, partial(_find, tree, remotes, key, path))
    return command


def _find(tree: Tree, remotes: Remotes, key: Key, path: str) -> Awaitable[Command]:
    remote = remotes.at(path)
    return resolve(remotes, remote, key, path) if remote else tree.resolve(key, path)


async def resolve(
    remotes: Remotes,
    remote: Remote,
    key: Key,
    path: str,
    budget: Budget | None = None,
    limit: int = views.MAX_HELP_BYTES,
) -> Command:
    """The command at this full path, provided that `key` may call it. Raises `HtbpError`."""
    remote.require_call(key, path)
    budget = budget or remotes.policy.budget(DIRECT, views.PATIENCE_SECONDS)
    for entry in (await views.help_of(remotes, remote, key, path, budget, limit=limit)).cmds:
        if entry.path[1:] == path and _is_callable(remote, key, entry):
            return _command(remote, entry)
    raise not_found()


async def discover(
    remotes: Remotes, key: Key, root: str, wanted: Callable[[str], bool] = lambda node: True
) -> list[tuple[str, Command]]:
    """What `key` may call on the `wanted` nodes of remotes, by node. What fails or is slow is left out."""
    budget = remotes.policy.budget(DIRECT)
    outlining = remotes.policy.first_part(budget)

    async def commands(remote: Remote, node: str) -> list[CommandHelp]:
        with suppress(HtbpError):
            page = await views.help_of(remotes, remote, key, node, budget, {"schemas": 1}, MAX_NODE_BYTES)
            return page.cmds
        return []

    async def explore(remote: Remote) -> list[tuple[str, Command]]:
        nodes = list(filter(wanted, await _nodes(remotes, remote, key, root, outlining)))[:MAX_NODES]
        pages = await gather(partial(commands, remote), nodes, remotes.policy.settings.search_concurrency)
        found = {entry.path: entry for page in pages for entry in page if _is_callable(remote, key, entry)}
        return [(paths.parent(e.path[1:]), _command(remote, e)) for e in list(found.values())[:MAX_TOOLS]]

    asked = remotes.under(key, root)[: budget.sources]
    return [tool for tools in await gather(explore, asked, len(asked)) for tool in tools]


async def _nodes(remotes: Remotes, remote: Remote, key: Key, root: str, budget: Budget) -> list[str]:
    """Those that may have commands: holders of tools first, and then the nearest."""
    try:
        nodes = [
            await views.outline_of(remotes, remote, key, max(root, remote.path, key=len), MAX_DEPTH, budget)
        ]
    except HtbpError:
        return []
    for node in nodes:
        nodes += node.children or ()
    nodes.sort(key=lambda node: node.kind not in views.TOOL_KINDS)
    return [node.path for node in nodes if node.kind not in ("directory", "remote")]


def _is_callable(remote: Remote, key: Key, entry: CommandHelp) -> bool:
    return all(remote.holds_command(key, action, entry.path[1:]) for action in {"read", "call", entry.scope})


def _command(remote: Remote, entry: CommandHelp) -> Command:
    return Command(
        name=entry.name,
        run=partial(calls.run, remote, entry.path[1:]),
        description=entry.h or "",
        input_schema=entry.input_schema,
        output_schema=entry.output_schema,
        effect=cast(Effect, entry.effect) if entry.effect in get_args(Effect) else None,
        confirm=entry.confirm,
        delivery=cast(Delivery, entry.delivery) if entry.delivery in get_args(Delivery) else None,
    )
