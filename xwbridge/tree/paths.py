"""Paths in the tree. A normalised one is a lower-case string like `tools/web`; the root is `""`."""

import re
from collections.abc import Iterator

from xwbridge.tree.errors import invalid

RESERVED_ROOTS = frozenset(
    ("system", "ui", "agents", "acp", "acp-server", "api", "gateway", "healthz", "livez", "readyz", "metrics")
)
MAX_SEGMENTS = 32
MAX_LENGTH = 1024

_SEGMENT = re.compile(r"(?![~\s]|\.\.?\Z)[^/\x00-\x1f\x7f-\x9f\u2028\u2029]+(?<!\s)")


def is_segment(name: str) -> bool:
    """Whether this can be the name of a node or of a command."""
    return _SEGMENT.fullmatch(name) is not None


def normalise(text: str) -> str:
    """The path as people type it, with any case and a slash at either end. Raises `invalid_argument`."""
    path = text.strip().removeprefix("/").removesuffix("/").lower()
    return from_segments(path.split("/", MAX_SEGMENTS) if path else [])


def from_segments(segments: list[str]) -> str:
    """`segments` are in lower case. Raises `invalid_argument`."""
    path = "/".join(segments)
    if len(path) > MAX_LENGTH or len(segments) > MAX_SEGMENTS:
        raise invalid(f"A path has at most {MAX_SEGMENTS} segments and {MAX_LENGTH} characters")
    for segment in segments:
        if not is_segment(segment):
            raise invalid(
                f"{segment!r} cannot be part of a path: a segment is not empty, `.` or `..`, does not "
                "start with `~`, and has no control character and no space at either end"
            )
    return path


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def lineage(path: str) -> Iterator[str]:
    """The path, its parent, and so on. The root is left out."""
    while path:
        yield path
        path = parent(path)


def is_within(path: str, prefix: str) -> bool:
    """At or under it, by whole segments."""
    return not prefix or path == prefix or path.startswith(prefix + "/")
