"""A context's configuration and the arguments of its commands."""

import re
from typing import Annotated, Literal
from urllib.parse import unquote

from msgspec import UNSET, Meta, Raw, UnsetType
from msgspec.structs import force_setattr

from xwbridge.tree.errors import parse
from xwbridge.tree.node import Node
from xwbridge.tree.paging import PageOptions
from xwbridge.wire import json
from xwbridge.wire.shapes import Strict

MAX_PATH_BYTES = 1024
MAX_METADATA_CHARACTERS = 16 << 10

MediaType = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.+-]+/[A-Za-z0-9_.+-]+( *;[ -~]*)?$", max_length=255)]
Query = Annotated[str, Meta(min_length=1, max_length=1000)]

# The last is not a character, and marks the end of a folder in the database.
_NOT_IN_A_PATH = re.compile(r"[\\\x00-\x1f\x7f\U0010ffff]")


def entry_path(text: str, *, may_be_empty: bool = False) -> str:
    """Without empty and `.` segments. Raises `ValueError`."""
    if len(text.encode()) > MAX_PATH_BYTES:
        raise ValueError(f"a path has at most {MAX_PATH_BYTES} bytes")
    for form in (text, unquote(text)):
        if form.startswith("/") or ".." in form.split("/") or _NOT_IN_A_PATH.search(form):
            raise ValueError(
                f"the path {text!r} may not start with `/`, or hold `..`, a backslash or a control character"
            )
    path = "/".join(segment for segment in text.split("/") if segment not in ("", "."))
    if not path and not may_be_empty:
        raise ValueError("the path is empty")
    return path


def check_metadata(metadata: dict[str, str] | None) -> None:
    if sum(len(name) + len(value) + 1 for name, value in (metadata or {}).items()) > MAX_METADATA_CHARACTERS:
        raise ValueError(f"metadata has at most {MAX_METADATA_CHARACTERS} characters in all")


class Config(Strict, frozen=True):
    provider: str
    provider_config: dict[str, Raw] | None = None
    auth_ref: str | None = None
    export: str | None = None
    read_only: bool = False
    ttl: Annotated[float, Meta(gt=0, le=10**9)] | None = None


def config_of(node: Node) -> Config:
    fields = {name: value for name, value in (node.config or {}).items() if name != "kind"}
    return parse(json.encode(fields), Config, "config")


class ListEntries(Strict, frozen=True):
    path: Annotated[str, Meta(description="A folder. Leave it out for the top level.")] = ""
    opts: PageOptions = PageOptions()

    def __post_init__(self) -> None:
        force_setattr(self, "path", entry_path(self.path, may_be_empty=True))


class AtPath(Strict, frozen=True):
    path: Annotated[str, Meta(description="Like `notes/today.md`. Letter case matters.")]

    def __post_init__(self) -> None:
        force_setattr(self, "path", entry_path(self.path))


class SearchOptions(PageOptions, frozen=True):
    mode: Literal["keyword", "semantic"] = "keyword"


class SearchEntries(Strict, frozen=True):
    query: Query
    opts: SearchOptions = SearchOptions()


IfVersion = Annotated[str | None, Meta(description="Fail with `conflict` unless the entry has this version.")]


class EntryInput(Strict, frozen=True):
    content: Annotated[Raw, Meta(description="A string, which needs `contentType`, or any other JSON value.")]
    content_type: MediaType | None = None
    metadata: dict[str, str] | None = None
    if_version: IfVersion = None

    def __post_init__(self) -> None:
        check_metadata(self.metadata)


class WriteEntry(AtPath, frozen=True):
    entry: EntryInput


class Patch(Strict, frozen=True):
    content: Annotated[Raw | UnsetType, Meta(description="Replaces the content.")] = UNSET
    metadata: Annotated[dict[str, str] | None, Meta(description="Merged into the metadata.")] = None
    if_version: IfVersion = None

    def __post_init__(self) -> None:
        if self.content is UNSET and self.metadata is None:
            raise ValueError("give `content`, `metadata` or both")


class UpdateEntry(AtPath, frozen=True):
    patch: Patch
