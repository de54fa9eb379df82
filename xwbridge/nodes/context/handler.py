"""A context on a shelf."""

from contextlib import suppress

from msgspec import UNSET, Raw

from xwbridge.nodes.context.files import ATTEMPTS, Library, ShelfNode, write_failures
from xwbridge.nodes.context.shapes import (
    AtPath,
    Config,
    ListEntries,
    Patch,
    SearchEntries,
    UpdateEntry,
    WriteEntry,
    check_metadata,
)
from xwbridge.storage.shelves import Entry, Listing, NewEntry, VersionConflict
from xwbridge.tree.commands import Call, command
from xwbridge.tree.errors import HtbpError, invalid, not_found, parse
from xwbridge.tree.node import Node
from xwbridge.tree.paging import Page
from xwbridge.wire import json
from xwbridge.wire.shapes import timestamp

JSON = "application/json"
_META = "{uri, contentType, size, version, updatedAt, metadata}"


class Context(ShelfNode):
    def __init__(self, library: Library, node: Node, config: Config) -> None:
        super().__init__(library, node, config)
        self.capabilities = ("search",) if config.read_only else ("search", "delete")

    @command("read", effect="read", returns=f"A page of {_META}. A folder's uri ends in a slash")
    async def list_(self, arguments: ListEntries, call: Call) -> object:
        """List one level of a folder."""
        folder, options = arguments.path and f"{arguments.path}/", arguments.opts
        name = f"list {self._node.path} {folder}"
        after = self._pager.position(name, options) or ""
        return self._page(name, await self._shelf().children(folder, after, options.size()))

    @command("read", effect="read", returns=f"{_META} and content")
    async def get(self, arguments: AtPath, call: Call) -> object:
        """Read an entry. Small text and JSON come inline, the rest as {"$ref": a short-lived URL}."""
        if not (found := await self._read(arguments.path)):
            raise _absent(arguments.path)
        entry, text = found
        content: object = self._link(entry, call) if text is None else text
        if text is not None and _media_type(entry) == JSON:
            with suppress(ValueError):
                content = json.decode(text.encode(), Raw)
        return self._meta(entry) | {"content": content}

    @command("read", effect="read", returns=f"A page of {_META}")
    async def search(self, arguments: SearchEntries, call: Call) -> object:
        """Find entries whose path or metadata values (not content) hold the query, in any letter case."""
        if arguments.opts.mode != "keyword":
            raise invalid("This context has only `keyword` search")
        text, options = arguments.query.casefold().replace("\0", "\n"), arguments.opts
        name = f"search {self._node.path} {text}"
        after = self._pager.position(name, options) or ""
        return self._page(name, await self._shelf().search(text, after, options.size()))

    @command("write", effect="write", returns=_META)
    async def write(self, arguments: WriteEntry, call: Call) -> object:
        """Create an entry, or replace one whole."""
        given = arguments.entry
        if _is_string(given.content) and not given.content_type:
            raise invalid("A string needs `contentType`, such as `text/plain` or `text/markdown`")
        content_type = (given.content_type or JSON).strip()
        new = NewEntry(arguments.path, _bytes(given.content), content_type, given.metadata or {})
        with write_failures():
            return self._meta(await self._shelf().write(new, given.if_version))

    @command("write", effect="write", returns=_META)
    async def update(self, arguments: UpdateEntry, call: Call) -> object:
        """Replace an entry's content, add to its metadata, or both."""
        with write_failures():
            for _ in range(ATTEMPTS if arguments.patch.if_version is None else 0):
                with suppress(VersionConflict):
                    return await self._patch(arguments.path, arguments.patch)
            return await self._patch(arguments.path, arguments.patch)

    @command("write", effect="destructive", returns="null, even if there was no such entry")
    async def delete(self, arguments: AtPath, call: Call) -> None:
        """Delete one entry."""
        with write_failures():
            await self._shelf().delete(arguments.path)

    async def _patch(self, path: str, patch: Patch) -> object:
        shelf = self._shelf()
        if not (old := await shelf.stat(path)):
            raise _absent(path)
        if patch.if_version not in (None, old.version):
            raise VersionConflict
        try:
            check_metadata(metadata := {**old.metadata, **(patch.metadata or {})})
        except ValueError as error:
            raise invalid(f"Bad arguments: {error}") from None
        if patch.content is UNSET:
            return self._meta(await shelf.relabel(old, metadata))
        new = NewEntry(path, _bytes(patch.content), old.content_type, metadata)
        return self._meta(await shelf.write(new, old.version))

    def _may_inline(self, entry: Entry) -> bool:
        kind = _media_type(entry)
        return super()._may_inline(entry) and (kind.startswith("text/") or kind == JSON)

    def _page(self, name: str, listing: Listing) -> Page[dict[str, object]]:
        cursor = self._pager.cursor(name, listing.resume) if listing.resume else None
        return Page([self._meta(item) for item in listing.items], cursor)

    def _meta(self, item: Entry | str) -> dict[str, object]:
        if isinstance(item, str):
            uri = f"node://{self._node.path}/{item}"
            kind = "application/x-directory"
            return {"uri": uri, "contentType": kind, "version": "", "updatedAt": "", "metadata": {}}
        return {
            "uri": f"node://{self._node.path}/{item.path}",
            "contentType": item.content_type,
            "size": item.size,
            "version": item.version,
            "updatedAt": timestamp(item.updated_at),
            "metadata": item.metadata,
        }


def _absent(path: str) -> HtbpError:
    return not_found(f"This context has no entry `{path}`")


def _media_type(entry: Entry) -> str:
    return entry.content_type.partition(";")[0].strip().lower()


def _is_string(content: Raw) -> bool:
    return memoryview(content)[0] == ord('"')


def _bytes(content: Raw) -> bytes:
    """Other JSON is kept as it was written, so no number loses a digit."""
    return parse(content, str).encode() if _is_string(content) else bytes(content)
