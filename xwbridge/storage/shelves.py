"""A shelf is the files of one context or skill hub: users' paths, with types, versions and metadata.

Paths are normalised already. A folder is `""` or ends in a slash, and exists while it holds a file.
Every method may raise `StorageFailure`.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from attrs import field, frozen

from xwbridge.storage.blobs import Blob


class VersionConflict(Exception):
    """The entry is absent, or no longer at the version that the writer saw."""


class Unstorable(Exception):
    """This shelf cannot hold what it was given. The text says why, and is safe to show."""


class Unsettled(Exception):
    """A write failed on the way, and may or may not have happened. The text is safe to show."""


@frozen
class Entry:
    path: str
    content_type: str
    size: int
    version: str
    updated_at: float
    metadata: Mapping[str, str]


@frozen
class NewEntry:
    path: str
    content: bytes
    content_type: str
    metadata: Mapping[str, str] = field(factory=dict)


@frozen
class Listing:
    #: A string is the path of a folder.
    items: Sequence[Entry | str]
    #: Pass it as `after` to go on. Empty at the end.
    resume: str = ""


class Shelf(Protocol):
    async def stat(self, path: str) -> Entry | None: ...

    async def open(self, path: str) -> tuple[Entry, Blob]:
        """Raises `NoSuchBlob`. So may the blob, if the entry is replaced before it is streamed."""

    async def children(self, folder: str, after: str, limit: int) -> Listing:
        """One level."""

    async def below(self, folder: str, limit: int) -> Sequence[Entry]:
        """Every level."""

    async def search(self, text: str, after: str, limit: int) -> Listing:
        """Entries whose `searchable` holds the case-folded `text`. A short page need not be the last."""

    async def write(self, new: NewEntry, if_version: str | None) -> Entry:
        """Raises `VersionConflict` or `Unstorable`."""

    async def relabel(self, entry: Entry, metadata: Mapping[str, str]) -> Entry:
        """Replace the metadata of that very version. Raises `VersionConflict` or `Unstorable`."""

    async def delete(self, path: str) -> None: ...

    async def replace_folder(self, folder: str, files: Sequence[NewEntry]) -> int:
        """Leave just `files` below `folder`, and return how many were there. The last is written last."""


def searchable(path: str, metadata: Mapping[str, str]) -> str:
    return "\n".join([path, *metadata.values()]).casefold().replace("\0", "\n")
