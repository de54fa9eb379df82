"""What `~help` and `~tree` tell a caller. `render` puts it into words."""

from collections import deque

from msgspec.structs import replace

from xwbridge.access.keys import Key
from xwbridge.tree import paths, permissions
from xwbridge.tree.commands import NO_SCHEMA, Command
from xwbridge.tree.errors import not_found
from xwbridge.tree.federation import views
from xwbridge.tree.federation.hops import DIRECT, Inbound
from xwbridge.tree.federation.remote import Remote, Remotes
from xwbridge.tree.feedback import Feedback
from xwbridge.tree.mount import Mount
from xwbridge.tree.notes import Notes
from xwbridge.tree.pages import MAX_DEPTH, CommandHelp, FeedbackLine, Heading, Help, Outline
from xwbridge.tree.registry import Registry
from xwbridge.tree.tree import Tree

VERSION = "0.1"
MAX_SUMMARY = 160
MAX_OUTLINE_NODES = 500

_ROOT = Heading("", "directory", "")
_ROOT_HINT = (
    "GET /<path>/~help describes a node, GET /~tree outlines them all, and POST /~search finds a tool."
)


class Guide:
    """Paths are normalised. `help` and `outline` raise `HtbpError`."""

    def __init__(
        self, tree: Tree, registry: Registry, remotes: Remotes, notes: Notes, feedback: Feedback
    ) -> None:
        self._tree, self._registry, self._remotes = tree, registry, remotes
        self._notes, self._feedback = notes, feedback

    async def help(
        self, key: Key, path: str, *, schemas: bool = False, refresh: bool = False, inbound: Inbound = DIRECT
    ) -> Help:
        """For the root, a node, or one command."""
        if not path:
            return self._page(key, _ROOT, [], _ROOT_HINT)
        if remote := self._remotes.at(path):
            query = {name: 1 for name, is_set in (("schemas", schemas), ("refresh", refresh)) if is_set}
            return await self._remote_help(key, remote, path, query, inbound)
        if path not in self._registry.mounts or not key.may("read", path):
            return await self._command_help(key, path, refresh)
        mount = self._registry.mounts[path]
        commands = (await mount.current(refresh=refresh)).values()
        is_index = mount.handler.holds_tools and not schemas
        cmds = [_entry(mount, c, is_index) for c in commands if permissions.is_described(key, mount, c)]
        heading = _heading(mount)
        if presence := mount.handler.presence():
            heading = Heading(path, heading.kind, f"{heading.description} ({presence.state})")
        return self._page(key, heading, cmds, _index_hint(path) if is_index else None)

    async def outline(self, key: Key, path: str, depth: int, inbound: Inbound = DIRECT) -> Outline:
        """Level by level, so that the budget of nodes cuts off the deepest first."""
        depth, remote = min(depth, MAX_DEPTH), self._remotes.at(path)
        if path and not remote:
            self._tree.visible(key, path)
        grafts = await self._grafts(key, path, depth, inbound)
        if remote and path != remote.path:
            root = grafts[path]
        else:
            root = _branch(self._tree.visible(key, path), grafts) if path else Outline("", "directory", "")
        waiting, budget = deque([(root, depth)]), MAX_OUTLINE_NODES - 1
        while waiting:
            outline, levels = waiting.popleft()
            children = [_branch(child, grafts) for child in self._listed(key, outline.path)]
            if outline.children:
                children = sorted(children + outline.children, key=lambda child: child.path)
            shown = children[: budget if levels > 0 else 0]
            outline.children = shown or None
            outline.truncated |= len(shown) < len(children) or (levels == 0 and outline.kind == "remote")
            waiting.extend((child, levels - 1) for child in shown)
            budget -= len(shown)
        return root

    def is_local(self, key: Key, path: str, depth: int) -> bool:
        """Whether an outline this deep, or with 0 the help, needs no remote. Only then may it be kept."""
        return not (self._remotes.at(path) or self._remotes_within(key, path, depth))

    def _remotes_within(self, key: Key, path: str, depth: int) -> list[tuple[Remote, int]]:
        """Those under `path` that an outline opens, each with the number of levels that it shows."""
        found = []
        for remote in self._remotes.under(key, path):
            between = [at for at in paths.lineage(remote.path) if len(at) > len(path)]
            mounts = map(self._registry.mounts.__getitem__, between)
            if 0 < len(between) < depth and all(permissions.is_listed(key, mount) for mount in mounts):
                found.append((remote, depth - len(between)))
        return found

    async def _grafts(self, key: Key, path: str, depth: int, inbound: Inbound) -> dict[str, Outline]:
        """The remotes' parts of an outline. Only the remote that was asked about has to answer."""
        remotes, grafts = self._remotes, {}
        if remote := remotes.at(path):
            budget = remotes.policy.budget(inbound, views.PATIENCE_SECONDS)
            grafts[path] = await views.outline_of(remotes, remote, key, path, depth, budget)
        if within := self._remotes_within(key, path, depth):
            grafts |= await views.outlines_of(remotes, key, within, remotes.policy.budget(inbound))
        return grafts

    async def _remote_help(
        self, key: Key, remote: Remote, path: str, query: dict[str, int], inbound: Inbound
    ) -> Help:
        budget = remote.policy.budget(inbound, views.PATIENCE_SECONDS)
        theirs = await views.help_of(self._remotes, remote, key, path, budget, query)
        heading = _heading(self._tree.visible(key, path)) if path == remote.path else theirs.node
        page = self._page(
            key, heading, theirs.cmds, _index_hint(path) if theirs.hint and theirs.cmds else None
        )
        children = sorted([*(page.children or ()), *(theirs.children or ())], key=lambda child: child.path)
        return replace(page, children=children or None, note=page.note or theirs.note)

    async def _command_help(self, key: Key, path: str, refresh: bool) -> Help:
        node, _, name = path.rpartition("/")
        mount = self._tree.visible(key, node)
        command = (await mount.current(refresh=refresh)).get(name)
        if command is None or not permissions.is_described(key, mount, command):
            raise not_found()
        heading = Heading(path, mount.node.kind, _summary(command.description))
        return self._page(key, heading, [_entry(mount, command, is_index=False)], None)

    def _page(self, key: Key, heading: Heading, cmds: list[CommandHelp], hint: str | None) -> Help:
        note = self._notes.all.get(heading.path)
        feedback = [
            FeedbackLine(view.id, view.title, view.score) for view in self._feedback.top(heading.path)
        ]
        children = [_heading(child) for child in self._listed(key, heading.path)]
        return Help(
            VERSION, heading, cmds, children or None, hint, note.text if note else None, feedback or None
        )

    def _listed(self, key: Key, path: str) -> list[Mount]:
        return [child for child in self._registry.children(path) if permissions.is_listed(key, child)]


def _branch(mount: Mount, grafts: dict[str, Outline]) -> Outline:
    branch = Outline(mount.path, mount.node.kind, mount.node.description)
    if presence := mount.handler.presence():
        branch.presence, branch.online = presence, presence.state == "online"
    if branch.kind == "remote":
        graft = grafts.get(mount.path)
        branch.children, branch.truncated = (graft.children, graft.truncated) if graft else (None, True)
    return branch


def _index_hint(path: str) -> str:
    return f"GET /{path}/<tool>/~help gives one tool's schemas, and GET /{path}/~help?schemas=1 all of them."


def _heading(mount: Mount) -> Heading:
    return Heading(mount.path, mount.node.kind, mount.node.description)


def _summary(description: str) -> str:
    line = description.strip().partition("\n")[0].strip()
    return line if len(line) <= MAX_SUMMARY else line[: MAX_SUMMARY - 1] + "…"


def _entry(mount: Mount, command: Command, is_index: bool) -> CommandHelp:
    return CommandHelp(
        name=command.name,
        method="POST",
        path=f"/{mount.path}/{command.name}",
        scope=command.scope,
        h=(_summary(command.description) if is_index else command.description) or None,
        input_schema=NO_SCHEMA if is_index else command.input_schema or NO_SCHEMA,
        output_schema=NO_SCHEMA if is_index else command.output_schema or NO_SCHEMA,
        returns=command.returns or None,
        delivery=command.delivery,
        effect=command.effect,
        confirm=command.needs_confirming,
    )
