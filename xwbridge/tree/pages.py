"""The shapes of `~help` and `~tree`. Their constraints apply to what a remote sends."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw

from xwbridge.tree.commands import NO_SCHEMA
from xwbridge.tree.node import Presence
from xwbridge.wire.shapes import Shape

DEFAULT_DEPTH, MAX_DEPTH = 2, 8

# These are rendered as they are, so none may start a line of its own.
_Word = Annotated[str, Meta(pattern=r"^[\w.:-]{1,64}\Z")]
_Label = Annotated[str, Meta(pattern=r"^[\w .:-]{0,64}\Z")]


class Heading(Shape, frozen=True):
    path: str
    kind: _Word
    description: str


class CommandHelp(Shape, frozen=True):
    name: str
    method: Literal["POST"]
    path: str
    scope: _Word
    h: str | None = None
    input_schema: Raw = NO_SCHEMA
    output_schema: Raw = NO_SCHEMA
    returns: str | None = None
    delivery: _Word | None = None
    effect: _Label | None = None
    confirm: bool = False


class FeedbackLine(Shape, frozen=True):
    id: str
    title: str
    score: int


class Help(Shape, frozen=True):
    htbp: str
    node: Heading
    cmds: Annotated[list[CommandHelp], Meta(max_length=5000)]
    children: Annotated[list[Heading], Meta(max_length=5000)] | None = None
    hint: str | None = None
    note: str | None = None
    feedback: list[FeedbackLine] | None = None


class Outline(msgspec.Struct, omit_defaults=True):
    path: str
    kind: _Word
    description: str
    children: "list[Outline] | None" = None
    truncated: bool = False
    presence: Presence | None = None
    online: bool | None = None
