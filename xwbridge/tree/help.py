"""What `~help` and `~tree` tell a caller. `render` puts it into words."""

from collections import deque

import msgspec
from msgspec import Raw

from xwbridge.access.keys import Key
from xwbridge.tree import permissions
from xwbridge.tree.commands import Command
from xwbridge.tree.errors import not_found
from xwbridge.tree.feedback import Feedback
from xwbridge.tree.mount import Mount
from xwbridge.tree.node import Presence
from xwbridge.tree.notes import Notes
from xwbridge.tree.registry import Registry
from xwbridge.tree.tree import Tree
from xwbridge.wire.shapes import Shape

VERSION = "0.1"
MAX_SUMMARY = 160
DEFAULT_DEPTH, MAX_DEPTH = 2, 8
MAX_OUTLINE_NODES = 500


class Heading(Shape, frozen=True):
    path: str
    kind: str
    description: str


class CommandHelp(Shape, frozen=True):
    name: str
    method: str
    path: str
    scope: str
    h: str | None = None
    input_schema: Raw | None = None
    output_schema: Raw | None = None
    returns: str | None = None
    delivery: str | None = None
    effect: str | None = None
    confirm: bool = False


class FeedbackLine(Shape, frozen=True):
    id: str
    title: str
    score: int


class Help(Shape, frozen=True):
    htbp: str
    node: Heading
    cmds: list[CommandHelp]
    children: list[Heading] | None = None
    hint: str | None = None
    note: str | None = None
    feedback: list[FeedbackLine] | None = None


class Outline(msgspec.Struct, omit_defaults=True):
    path: str
    kind: str
    description: str
    children: "list[Outline] | None" = None
    truncated: bool = False
    presence: Presence | None = None
    online: bool | None = None


_ROOT = Heading("", "directory", "")
_ROOT_HINT = (
    "GET /<path>/~help describes a node, GET /~tree outlines them all, and POST /~search finds a tool."
)


class Guide:
    """Paths are normalised. Both methods raise `HtbpError`."""

    def __init__(self, tree: Tree, registry: Registry, notes: Notes, feedback: Feedback) -> None:
        self._tree, self._registry, self._notes, self._feedback = tree, registry, notes, feedback

    async def help(self, key: Key, path: str, *, schemas: bool = False, refresh: bool = False) -> Help:
        """For the root, a node, or one command."""
        if not path:
            return self._page(key, _ROOT, [], _ROOT_HINT)
        if path not in self._registry.mounts or not key.may("read", path):
            return await self._command_help(key, path, refresh)
        mount = self._registry.mounts[path]
        commands = (await mount.current(refresh=refresh)).values()
        is_index = mount.handler.holds_tools and not schemas
        cmds = [_entry(mount, c, is_index) for c in commands if permissions.is_described(key, mount, c)]
        hint = (
            f"GET /{path}/<tool>/~help gives one tool's schemas, and GET /{path}/~help?schemas=1 all of them."
        )
        heading = _heading(mount)
        if presence := mount.handler.presence():
            heading = Heading(path, heading.kind, f"{heading.description} ({presence.state})")
        return self._page(key, heading, cmds, hint if is_index else None)

    def outline(self, key: Key, path: str, depth: int) -> Outline:
        """Level by level, so that the budget of nodes cuts off the deepest first."""
        top = _heading(self._tree.visible(key, path)) if path else _ROOT
        root = Outline(top.path, top.kind, top.description)
        waiting, budget = deque([(root, min(depth, MAX_DEPTH))]), MAX_OUTLINE_NODES - 1
        while waiting:
            outline, levels = waiting.popleft()
            if outline.path and (presence := self._registry.mounts[outline.path].handler.presence()):
                outline.presence, outline.online = presence, presence.state == "online"
            children = self._children(key, outline.path)
            shown = [Outline(c.path, c.kind, c.description) for c in children[: budget if levels > 0 else 0]]
            outline.children, outline.truncated = shown or None, len(shown) < len(children)
            waiting.extend((child, levels - 1) for child in shown)
            budget -= len(shown)
        return root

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
        children = self._children(key, heading.path)
        return Help(
            VERSION, heading, cmds, children or None, hint, note.text if note else None, feedback or None
        )

    def _children(self, key: Key, path: str) -> list[Heading]:
        return [
            _heading(child) for child in self._registry.children(path) if permissions.is_listed(key, child)
        ]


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
        input_schema=None if is_index else command.input_schema or None,
        output_schema=None if is_index else command.output_schema or None,
        returns=command.returns or None,
        delivery=command.delivery,
        effect=command.effect,
        confirm=command.needs_confirming,
    )
