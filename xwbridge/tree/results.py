"""What a command returns, as the JSON that a direct call answers with."""

from typing import Literal

import msgspec
from attrs import frozen
from msgspec import Raw

from xwbridge.observe import audit
from xwbridge.tree.errors import unavailable
from xwbridge.wire import json

TRUE = Raw(b"true")


@frozen
class McpResult:
    """A result that `/~mcp` passes on whole, and that a direct call reduces to one value."""

    #: MCP's `CallToolResult`, untouched.
    whole: Raw
    #: The value for a direct call, if it is not to be derived from `whole`.
    value: Raw | None = None


@frozen
class Delivered:
    """The answer to a call that chose its delivery: the device's result, or the queued operation."""

    way: Literal["realtime", "mailbox"]
    value: object


class _Parts(msgspec.Struct, rename="camel"):
    content: list[Raw] | None = None
    structured_content: Raw = Raw()
    is_error: Raw = Raw()


class _Verdict(msgspec.Struct, rename="camel"):
    is_error: Raw = Raw()


class _Block(msgspec.Struct):
    type: str = ""
    text: str = ""


def to_json(result: object) -> bytes:
    if isinstance(result, McpResult):
        result = result.value or _value_of(result.whole)
    return json.encode(result)


def is_tool_error(result: object) -> bool:
    """For a result that `to_json` has taken."""
    return isinstance(result, McpResult) and json.decode(result.whole, _Verdict).is_error == TRUE


def _value_of(whole: Raw) -> object:
    try:
        parts = json.decode(whole, _Parts)
        blocks = [json.decode(block, _Block) for block in parts.content or ()]
    except ValueError:
        raise unavailable("The tool ran, but its result is not a valid MCP result") from None
    if parts.is_error == TRUE:
        audit.note(outcome="tool_error")
    if not blocks and parts.structured_content:
        return parts.structured_content
    if all(block.type == "text" for block in blocks):
        return "\n".join(block.text for block in blocks)
    return parts.content
