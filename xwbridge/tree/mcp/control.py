"""The tools that `/~mcp` has of its own. Their docstrings are what a model reads."""

from typing import Annotated, Literal

from msgspec import Meta, Raw
from twisted.internet.defer import Deferred

from xwbridge.tree import paths, render
from xwbridge.tree.commands import Arguments, Call, Command, command
from xwbridge.tree.errors import invalid
from xwbridge.tree.federation.remote import Remotes
from xwbridge.tree.federation.search import FederatedSearch
from xwbridge.tree.federation.tools import resolve_anywhere
from xwbridge.tree.help import Guide
from xwbridge.tree.mcp.arguments import problem_with
from xwbridge.tree.pages import DEFAULT_DEPTH, MAX_DEPTH
from xwbridge.tree.search import SearchOptions
from xwbridge.tree.tree import Tree
from xwbridge.wire.shapes import Strict

_Path = Annotated[str, Meta(description="A node's path, such as `tools/mail`")]
_Tool = Annotated[str, Meta(description="The name of one of that node's tools")]


class HelpWanted(Strict, frozen=True):
    path: _Path = ""
    tool: _Tool | None = None
    format: Literal["json", "markdown", "dsl"] = "json"


class NodesWanted(Strict, frozen=True):
    path: _Path = ""
    depth: Annotated[int, Meta(ge=0, le=MAX_DEPTH)] = DEFAULT_DEPTH


class Query(SearchOptions, frozen=True, kw_only=True):
    query: Annotated[str, Meta(description="A few keywords")]


class Invocation(Strict, frozen=True):
    path: _Path
    tool: _Tool | None = None
    arguments: dict[str, Raw] | None = None


class Control:
    def __init__(self, tree: Tree, remotes: Remotes, guide: Guide, search: FederatedSearch) -> None:
        self._tree, self._remotes, self._guide, self._search = tree, remotes, guide, search

    @command("read", effect="read")
    async def tb_help(self, wanted: HelpWanted, call: Call) -> object:
        """Describe a node and its tools. Name a `tool` as well to get that tool's input schema."""
        help = await self._guide.help(call.key, _joined(wanted.path, wanted.tool))
        return help if wanted.format == "json" else render.help_as(wanted.format, help).decode()

    @command("read", effect="read")
    async def tb_list_nodes(self, wanted: NodesWanted, call: Call) -> object:
        """Outline the nodes that hold tools, from the root or from `path`."""
        return await self._guide.outline(call.key, paths.normalise(wanted.path), wanted.depth)

    @command("read", effect="read")
    async def tb_search(self, query: Query, call: Call) -> object:
        """Find tools by literal keywords in their names and descriptions. Best matches come first."""
        return await self._search.run(call.key, query.query, query)

    @command("call", effect="destructive")
    async def tb_call(self, wanted: Invocation, call: Call) -> object:
        """Call a tool that tb_search or tb_help has shown, with `arguments` that fit its input schema."""
        target = await resolve_anywhere(
            self._tree, self._remotes, call.key, _joined(wanted.path, wanted.tool)
        )
        arguments = wanted.arguments or {}
        if problem := problem_with(arguments, target.input_schema):
            raise invalid(f"Bad arguments: {problem}")
        return await start(self._tree, target, arguments, call)


def start(tree: Tree, target: Command, arguments: Arguments, call: Call) -> Deferred[object]:
    """Cancelling reaches a tool. The tree's own commands run to their end, so no write is left half done."""
    running = Deferred.fromCoroutine(tree.invoke(target, arguments, call))
    if target.scope == "call":
        return running
    running.chainDeferred(shielded := Deferred[object]())
    return shielded


def _joined(path: str, tool: str | None) -> str:
    node = paths.normalise(path)
    return paths.normalise(f"{node}/{tool}") if tool else node
