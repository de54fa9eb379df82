"""Lists and calls tools for one key, through the same checks as a direct call."""

from typing import Any, NamedTuple

from msgspec import Raw
from twisted.internet.defer import Deferred

from xwbridge.access.keys import Key
from xwbridge.tree.answers import Answers
from xwbridge.tree.commands import Command, declared_commands
from xwbridge.tree.errors import not_found
from xwbridge.tree.federation.remote import Remotes
from xwbridge.tree.federation.search import FederatedSearch
from xwbridge.tree.federation.tools import resolve_anywhere
from xwbridge.tree.help import Guide
from xwbridge.tree.mcp.control import Control
from xwbridge.tree.mcp.listing import Listing, definition
from xwbridge.tree.tree import Tree
from xwbridge.wire import json

#: Model APIs take 128 tools or so, the client's own included.
MAX_ADAPTED_TOOLS = 64


class View(NamedTuple):
    """What a client asked for in the URL."""

    #: Only the tools at or under this path.
    root: str = ""
    #: Only the control tools, with one more that calls any other.
    by_search: bool = False
    #: Those same tools, and the others too unless there are many. A client may keep such a list for good.
    adapts: bool = False

    @property
    def has_call_tool(self) -> bool:
        return self.by_search or self.adapts


class Projection:
    def __init__(
        self,
        clock: Any,
        tree: Tree,
        remotes: Remotes,
        guide: Guide,
        search: FederatedSearch,
        answers: Answers,
    ) -> None:
        self.tree, self._remotes, self._answers = tree, remotes, answers
        self._listing = Listing(clock, tree, remotes)
        control = {c.name: c for c in declared_commands(Control(tree, remotes, guide, search))}
        self._control = {True: control, False: {name: c for name, c in control.items() if name != "tb_call"}}

    async def tools(self, key: Key, view: View) -> Raw:
        """A JSON array, sorted by name. A node that cannot list its tools is left out."""
        if view.by_search:
            return Raw(self._encode([], view))
        if self._remotes.under(key, view.root):
            return Raw(await self._with_remotes(key, view))
        await self.tree.settle(key)
        if (kept := self._answers.get(key, view)) is None:
            await self._listing.prepare(key, view.root)
            kept = self._answers.keep(key, view, self._encode(self._listing.entries(key, view.root), view))
        return Raw(kept)

    async def resolve(self, key: Key, view: View, name: str) -> Command:
        """Raises `HtbpError`; `not_found` or `permission_denied` for a name that is not listed."""
        if command := self._control[view.has_call_tool].get(name):
            return command
        if view.by_search:
            raise not_found()
        path = await self._listing.path_of(key, name, view.root)
        return await resolve_anywhere(self.tree, self._remotes, key, path)

    async def _with_remotes(self, key: Key, view: View) -> bytes:
        """Never kept, since nothing tells us when a remote changes."""
        finding = Deferred.fromCoroutine(self._listing.remote_entries(key, view.root))
        await self.tree.settle(key)
        await self._listing.prepare(key, view.root)
        return self._encode(await finding + self._listing.entries(key, view.root), view)

    def _encode(self, entries: list[tuple[str, bytes]], view: View) -> bytes:
        if view.adapts and len(entries) > MAX_ADAPTED_TOOLS:
            entries = []
        for name, command in self._control[view.has_call_tool].items():
            entries.append((name, json.encode(definition(name, command.description, command))))
        return b"[%b]" % b",".join([tool for _, tool in sorted(entries)])
