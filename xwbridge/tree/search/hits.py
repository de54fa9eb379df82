"""A search hit, as we send it and as a remote does."""

from typing import Literal

from msgspec import Raw

from xwbridge.tree.commands import NO_SCHEMA, Command
from xwbridge.wire.shapes import Shape

MAX_COMPACT_DESCRIPTION_BYTES = 1024


class ToolSpec(Shape, frozen=True):
    name: str
    description: str | None = None
    input_schema: Raw = NO_SCHEMA
    output_schema: Raw = NO_SCHEMA
    effect: str | None = None
    confirm: bool = False


class Relevance(Shape, frozen=True):
    coverage: float
    matched_term_count: int
    total_term_count: int
    ranking_version: Literal["keyword-v2"]


class Origin(Shape, frozen=True):
    #: The mount of the gateway that holds the tool. Empty for this one.
    path: str


class Hit(Shape, frozen=True):
    path: str
    tool: ToolSpec
    relevance: Relevance
    source: Origin | None = None


def relevance(matched: int, total: int) -> Relevance:
    return Relevance(matched / total, matched, total, "keyword-v2")


def spec_of(command: Command, is_full: bool) -> ToolSpec:
    return ToolSpec(
        name=command.name,
        description=(command.description or None) if is_full else _shortened(command.description),
        input_schema=command.input_schema or NO_SCHEMA if is_full else NO_SCHEMA,
        output_schema=command.output_schema or NO_SCHEMA if is_full else NO_SCHEMA,
        effect=command.effect,
        confirm=command.needs_confirming,
    )


def compact(tool: ToolSpec) -> ToolSpec:
    effect = tool.effect if tool.effect in ("read", "write", "destructive") else None
    return ToolSpec(tool.name, _shortened(tool.description or ""), effect=effect, confirm=tool.confirm)


def _shortened(description: str) -> str | None:
    return description.encode()[:MAX_COMPACT_DESCRIPTION_BYTES].decode(errors="ignore") or None
