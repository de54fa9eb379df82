"""What an agent does during a turn, in the same terms for every provider.

Each event is also the body of a `session.update`: its tag is the update's `type`.
"""

from typing import Literal

from msgspec import Struct


class _Event(Struct, tag_field="type", rename="camel", omit_defaults=True):
    pass


class Text(_Event, tag="delta"):
    """More of the answer: an increment, never the text so far."""

    delta: str


class Reasoning(_Event, tag="reasoning"):
    """More of the agent's thinking, also an increment."""

    text: str


ToolKind = Literal["read", "edit", "execute", "search", "fetch", "other"]


class ToolCall(_Event, tag="tool_call"):
    """The state of one tool call. A later event with the same id replaces the fields that it sets."""

    tool_call_id: str
    status: Literal["running", "completed", "failed", "cancelled"]
    title: str | None = None
    kind: ToolKind | None = None
    #: The command, or the arguments as JSON text.
    input: str | None = None
    output: str | None = None
    diff: str | None = None


class PlanEntry(Struct):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Plan(_Event, tag="plan"):
    """The whole plan as it now stands."""

    entries: list[PlanEntry]


class Usage(_Event, tag="usage"):
    """Tokens spent in this turn so far, and how full the context is. What is unknown is left out."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    context_used: int | None = None
    context_size: int | None = None


#: What comes in pieces, and what comes whole.
Words = type[Text] | type[Reasoning]
Event = ToolCall | Plan | Usage
