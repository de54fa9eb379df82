"""The management commands change only what their caller last saw."""

from typing import Annotated

from msgspec import Meta

from xwbridge.tree.errors import conflict
from xwbridge.wire.shapes import Strict

Revision = Annotated[int, Meta(ge=0)]


class AtRevision(Strict, frozen=True):
    expected_revision: Revision


def check_revision(expected: int, actual: int, what: str = "revision") -> None:
    if expected != actual:
        raise conflict(f"The {what} is now {actual}, not {expected}; read the state again")
