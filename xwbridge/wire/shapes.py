"""What the tool tree's JSON shapes have in common."""

import re
from datetime import UTC, datetime

import msgspec

#: What HTTP allows as the name of a header or method.
HTTP_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class Shape(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True):
    """Names are camelCase on the wire, and a field at its default is left out."""


class Strict(Shape, forbid_unknown_fields=True, frozen=True):
    """A shape that callers send, in which an unknown key is an error."""


def timestamp(seconds: float) -> str:
    """Like `2026-09-01T10:00:00.000Z`. These sort as the times do."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
