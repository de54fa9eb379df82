"""A skill hub on a shelf. Each top-level folder with a SKILL.md is a skill, named by that folder."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated

from msgspec import Meta
from msgspec.structs import force_setattr

from xwbridge.nodes.context.files import INLINE_BYTES, Library, ShelfNode, write_failures
from xwbridge.nodes.context.shapes import AtPath, Config, MediaType, Query, entry_path
from xwbridge.nodes.skillhub.front_matter import FrontMatter, read_front_matter
from xwbridge.storage.shelves import Entry, NewEntry
from xwbridge.storage.workers import Workers
from xwbridge.tree.commands import Call, command
from xwbridge.tree.errors import HtbpError, invalid, not_found
from xwbridge.tree.node import Kind, Node
from xwbridge.tree.paging import MAX_LIMIT, Page, Paged, PageOptions
from xwbridge.wire.parallel import gather
from xwbridge.wire.shapes import Strict, timestamp

DOCUMENT = "SKILL.md"
MAX_FILES = 1000
MAX_ID_CHARACTERS = 128
#: One page of a search looks at about this many skills.
SEARCH_BUDGET = 1000
CACHED_SKILLS = 2000
PARALLEL_READS = 8

_SUMMARY = "{id, name, description, version?, updatedAt}"
_TYPES = {
    "css": "text/css",
    "html": "text/html",
    "js": "text/javascript",
    "json": "application/json",
    "markdown": "text/markdown",
    "md": "text/markdown",
    "py": "text/x-python",
    "sh": "text/x-shellscript",
    "yaml": "text/yaml",
    "yml": "text/yaml",
}

Summary = dict[str, object]


def _check_id(id: str) -> None:
    if len(id) > MAX_ID_CHARACTERS or "/" in id or entry_path(id) != id:
        raise ValueError(f"a skill's id is one segment of a path, of at most {MAX_ID_CHARACTERS} characters")


class Named(Strict, frozen=True):
    id: str

    def __post_init__(self) -> None:
        _check_id(self.id)


class GetSkill(Named, frozen=True):
    file: Annotated[str | None, Meta(description="A path in `files`, to read in place of SKILL.md.")] = None

    def __post_init__(self) -> None:
        _check_id(self.id)
        if self.file is not None:
            force_setattr(self, "file", entry_path(self.file))


class SearchSkills(Strict, frozen=True):
    query: Query
    opts: PageOptions = PageOptions()


class SkillFile(AtPath, frozen=True):
    content: str
    content_type: MediaType | None = None


class Publish(Strict, frozen=True):
    files: Annotated[list[SkillFile], Meta(min_length=1, max_length=MAX_FILES)]
    id: Annotated[str | None, Meta(description="By default made from the name in SKILL.md.")] = None

    def __post_init__(self) -> None:
        if self.id is not None:
            _check_id(self.id)
        if len({file.path for file in self.files}) < len(self.files):
            raise ValueError("two files have the same path")


def skillhub_kind(library: Library, workers: Workers) -> Kind[Config]:
    return Kind("skillhub", Config, partial(SkillHub, library, workers), library.mounts.admit)


class SkillHub(ShelfNode):
    capabilities = ("search",)

    def __init__(self, library: Library, workers: Workers, node: Node, config: Config) -> None:
        super().__init__(library, node, config)
        self._workers = workers
        #: By the path and version of a SKILL.md.
        self._summaries: dict[tuple[str, str], Summary] = {}

    @command("read", effect="read", returns=f"A page of {_SUMMARY}")
    async def list_(self, arguments: Paged, call: Call) -> object:
        """List the skills."""
        return await self._find("", arguments.opts)

    @command(
        "read", effect="read", returns=f"{_SUMMARY} with content and files, or one file with its content"
    )
    async def get(self, arguments: GetSkill, call: Call) -> object:
        """Read a skill's SKILL.md and the list of its files, or one of those files."""
        folder, name = f"{arguments.id}/", arguments.file or DOCUMENT
        if not (found := await self._read(folder + name)):
            raise not_found(f"There is no `{folder}{name}`") if arguments.file else _absent(arguments.id)
        entry, text = found
        content = {"content": self._link(entry, call) if text is None else text}
        if arguments.file:
            return _file(entry) | content
        files = [_file(entry) for entry in await self._shelf().below(folder, MAX_FILES)]
        return {**await self._summarise(entry, text), **content, "files": files}

    @command("read", effect="read", returns=f"A page of {_SUMMARY}")
    async def search(self, arguments: SearchSkills, call: Call) -> object:
        """Find skills whose id, name or description holds the query, in any letter case."""
        return await self._find(arguments.query.casefold(), arguments.opts)

    @command("write", effect="write", returns="{id, name, description, fileCount}")
    async def publish(self, arguments: Publish, call: Call) -> object:
        """Create or replace a skill from text files. One is SKILL.md, with `name` and `description` in its
        front matter. Files of an earlier version that are left out are deleted."""
        front = await self._workers.run(_front_matter_of, arguments.files)
        id = arguments.id or re.sub(r"[\W_]+", "-", front.name.lower()).strip("-")
        if not 0 < len(id) <= MAX_ID_CHARACTERS:
            raise invalid(f"No id can be made from the name in {DOCUMENT}; give `id`")
        # The document goes last, so that a skill shows up only once it is whole.
        ordered = sorted(arguments.files, key=lambda file: file.path == DOCUMENT)
        files = [NewEntry(f"{id}/{file.path}", file.content.encode(), _type_of(file)) for file in ordered]
        with write_failures():
            await self._shelf().replace_folder(f"{id}/", files)
        return {"id": id, "name": front.name, "description": front.description, "fileCount": len(files)}

    @command("write", effect="destructive", returns="null")
    async def remove(self, arguments: Named, call: Call) -> None:
        """Delete a skill with all its files."""
        with write_failures():
            if not await self._shelf().replace_folder(f"{arguments.id}/", ()):
                raise _absent(arguments.id)

    async def _find(self, text: str, options: PageOptions) -> Page[Summary]:
        """A position is the last folder that was looked at, and where that folder's listing began."""
        name, limit = f"skills {self._node.path} {text}", options.size()
        passed, _, after = (self._pager.position(name, options) or "").partition("\n")
        hits: list[Summary] = []
        for _ in range(SEARCH_BUDGET // MAX_LIMIT):
            listing = await self._shelf().children("", after, MAX_LIMIT)
            folders = [item for item in listing.items if isinstance(item, str) and item > passed]
            while folders:
                if len(hits) == limit:
                    return Page(hits, self._pager.cursor(name, f"{passed}\n{after}"))
                batch, folders = folders[: limit - len(hits)], folders[limit - len(hits) :]
                hits += [
                    s for s in await gather(self._summary, batch, PARALLEL_READS) if s and _holds(s, text)
                ]
                passed = batch[-1]
            if not listing.resume:
                return Page(hits)
            passed, after = "", listing.resume
        return Page(hits, self._pager.cursor(name, f"\n{after}"))

    def _may_inline(self, entry: Entry) -> bool:
        is_document = entry.path.partition("/")[2] == DOCUMENT  # Listings need its text.
        return entry.size <= INLINE_BYTES if is_document else super()._may_inline(entry)

    async def _summary(self, folder: str) -> Summary | None:
        entry = await self._shelf().stat(folder + DOCUMENT)
        if entry and (known := self._summaries.get((entry.path, entry.version))):
            return known
        found = await self._read(entry.path) if entry else None
        return await self._summarise(*found) if found else None

    async def _summarise(self, entry: Entry, text: str | None) -> Summary:
        key = entry.path, entry.version
        if key in self._summaries:
            return self._summaries[key]
        try:
            front = await self._workers.run(read_front_matter, text or "")
        except ValueError:  # Another program put it in the bucket. It is still there to be read.
            front = FrontMatter()
        id = entry.path.partition("/")[0]
        summary: Summary = {"id": id, "name": front.name or id, "description": front.description}
        summary |= {"version": front.version} if front.version else {}
        summary["updatedAt"] = timestamp(entry.updated_at)
        if len(self._summaries) >= CACHED_SKILLS:
            del self._summaries[next(iter(self._summaries))]
        self._summaries[key] = summary
        return summary


def _front_matter_of(files: Sequence[SkillFile]) -> FrontMatter:
    text = next((file.content for file in files if file.path == DOCUMENT), None)
    if text is None:
        raise invalid(f"A skill needs a file named {DOCUMENT}, in that letter case and in no folder")
    if len(text.encode()) > INLINE_BYTES:
        raise invalid(f"{DOCUMENT} is over the limit of {INLINE_BYTES >> 20} MiB")
    try:
        front = read_front_matter(text)
    except ValueError as error:
        raise invalid(f"Bad {DOCUMENT}: {error}") from None
    if not (front.name and front.description):
        raise invalid(
            f"Bad {DOCUMENT}: its front matter needs text for `{'description' if front.name else 'name'}`"
        )
    return front


def _absent(id: str) -> HtbpError:
    return not_found(f"There is no skill `{id}`")


def _holds(summary: Summary, text: str) -> bool:
    return any(text in str(summary[field]).casefold() for field in ("id", "name", "description"))


def _type_of(file: SkillFile) -> str:
    return (file.content_type or _TYPES.get(file.path.rpartition(".")[2].lower(), "text/plain")).strip()


def _file(entry: Entry) -> dict[str, object]:
    path = entry.path.partition("/")[2]
    return {"path": path, "contentType": entry.content_type, "size": entry.size, "version": entry.version}
