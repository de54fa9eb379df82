"""`system/annotation`."""

from typing import Any

from xwbridge.access.keys import Key
from xwbridge.system.registry import NodePath
from xwbridge.tree import paths, permissions
from xwbridge.tree.commands import OK, Call, command
from xwbridge.tree.errors import invalid, not_found
from xwbridge.tree.node import Handler
from xwbridge.tree.notes import Note, Notes
from xwbridge.tree.registry import Registry
from xwbridge.wire.shapes import Strict, timestamp

MAX_TEXT = 2000


class NewNote(NodePath, frozen=True):
    text: str


class NoteListing(Strict, frozen=True):
    prefix: str = ""


class AnnotationCommands(Handler):
    """Notes from an admin, shown in the help of a path"""

    def __init__(self, clock: Any, registry: Registry, notes: Notes) -> None:
        self._clock, self._registry, self._notes = clock, registry, notes

    @command("admin", effect="write", returns="The note")
    async def set_(self, arguments: NewNote, call: Call) -> object:
        """Pin a note to the root (an empty path), a node or a command."""
        path, text = paths.normalise(arguments.path), arguments.text.strip()
        if not 0 < len(text) <= MAX_TEXT:
            raise invalid(f"`text` takes 1 to {MAX_TEXT} characters")
        if not self._is_readable(call.key, path) or (path and self._registry.owner(path) is None):
            raise not_found()
        note = Note(path, text, timestamp(self._clock.seconds()), call.key.id)
        await self._notes.put(path, note)
        return note

    @command("read", effect="read", returns="The note")
    async def get(self, arguments: NodePath, call: Call) -> object:
        """Show the note on exactly this path."""
        return self._note(call.key, arguments.path)

    @command("read", effect="read", returns="{items}, in path order")
    async def list_(self, arguments: NoteListing, call: Call) -> object:
        """List the notes on paths that this key may read, at or under `prefix`."""
        prefix = paths.normalise(arguments.prefix)
        found = sorted(path for path in self._notes.all if paths.is_within(path, prefix))
        return {"items": [self._notes.all[path] for path in found if self._is_readable(call.key, path)]}

    @command("admin", effect="destructive")
    async def remove(self, arguments: NodePath, call: Call) -> object:
        """Remove the note on a path."""
        await self._notes.put(self._note(call.key, arguments.path).path, None)
        return OK

    def _note(self, key: Key, given: str) -> Note:
        path = paths.normalise(given)
        if path not in self._notes.all or not self._is_readable(key, path):
            raise not_found("This path has no note that this key may read")
        return self._notes.all[path]

    def _is_readable(self, key: Key, path: str) -> bool:
        return not path or permissions.holds(
            key, "read", permissions.governing_node(self._registry, path), path
        )
