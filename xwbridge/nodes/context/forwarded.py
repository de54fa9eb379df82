"""A context that something else serves. Arguments are checked here as for any other context."""

from msgspec import to_builtins

from xwbridge.nodes.context.files import FilesNode
from xwbridge.nodes.context.shapes import AtPath, ListEntries, SearchEntries, UpdateEntry, WriteEntry
from xwbridge.tree.commands import Call, command
from xwbridge.tree.errors import invalid


class ForwardedContext(FilesNode):
    @command("read", effect="read")
    async def list_(self, arguments: ListEntries, call: Call) -> object:
        """List one level of a folder."""
        # The other side may count on `path`, which would be left out when it is empty.
        return await self._forward("list", {"path": arguments.path} | to_builtins(arguments), call)

    @command("read", effect="read")
    async def get(self, arguments: AtPath, call: Call) -> object:
        """Read an entry."""
        return await self._forward("get", arguments, call)

    @command("read", effect="read")
    async def search(self, arguments: SearchEntries, call: Call) -> object:
        """Find entries. ~describe says whether the mode may be `semantic`."""
        if arguments.opts.mode == "semantic" and "search:semantic" not in (self.capabilities or ()):
            raise invalid("This context has only `keyword` search")
        return await self._forward("search", arguments, call)

    @command("write", effect="write")
    async def write(self, arguments: WriteEntry, call: Call) -> object:
        """Create an entry, or replace one whole."""
        return await self._forward("write", arguments, call)

    @command("write", effect="write")
    async def update(self, arguments: UpdateEntry, call: Call) -> object:
        """Replace an entry's content, add to its metadata, or both."""
        return await self._forward("update", arguments, call)

    @command("write", effect="destructive")
    async def delete(self, arguments: AtPath, call: Call) -> None:
        """Delete one entry."""
        await self._forward("delete", arguments, call)

    async def _forward(self, verb: str, arguments: object, call: Call) -> object:
        raise NotImplementedError
