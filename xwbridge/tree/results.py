"""What a command returns, as the JSON that a direct call answers with."""

from typing import Literal

import msgspec
from attrs import frozen
from msgspec import Raw

from xwbridge.tree.errors import HtbpError, unavailable
from xwbridge.wire import json

TRUE = Raw(b"true")
#: The header that marks a 200 whose tool reported a failure.
TOOL_ERROR = b"x-tool-error"


@frozen
class McpResult:
    """A result that `/~mcp` passes on whole, and that a direct call reduces to one value."""

    #: MCP's `CallToolResult`, untouched.
    whole: Raw
    #: The value for a direct call, if it is not to be derived from `whole`.
    value: Raw | None = None


@frozen
class Failed:
    """What a remote's tool gave as it reported a failure."""

    value: Raw


@frozen
class Delivered:
    """The answer to a call that chose its delivery: the device's result, or the queued operation."""

    way: Literal["realtime", "mailbox"]
    value: object


class _Parts(msgspec.Struct, rename="camel"):
    content: list[Raw] | None = None
    structured_content: Raw = Raw()
    is_error: Raw = Raw()


class _Block(msgspec.Struct):
    type: str = ""
    text: str = ""


def reduce(result: object) -> tuple[bytes, bool]:
    """One JSON value, and whether the tool says that it failed. Raises `unavailable`."""
    if isinstance(result, Failed):
        return json.encode(result.value), True
    if not isinstance(result, McpResult):
        return json.encode(result), False
    try:
        parts = json.decode(result.whole, _Parts)
        value = result.value or _value_of(parts)
    except ValueError:
        raise malformed() from None
    return json.encode(value), parts.is_error == TRUE


def malformed() -> HtbpError:
    return unavailable("The tool ran, but its result is not a valid MCP result")


def _value_of(parts: _Parts) -> object:
    blocks = [json.decode(block, _Block) for block in parts.content or ()]
    if not blocks and parts.structured_content:
        return parts.structured_content
    if all(block.type == "text" for block in blocks):
        return "\n".join(block.text for block in blocks)
    return parts.content
