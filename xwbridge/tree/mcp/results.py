"""What a command returned, as the members of an MCP tool result."""

from typing import Any

from msgspec import Raw

from xwbridge.observe import audit
from xwbridge.tree.errors import HtbpError
from xwbridge.tree.results import TRUE, Delivered, Failed, McpResult, malformed
from xwbridge.wire import json


def tool_result(result: object, *, modern: bool) -> dict[str, Any]:
    if isinstance(result, McpResult):
        return _passed_on(result.whole, modern)
    if isinstance(result, Failed):
        return _failure(result.value, "tool_error")
    if isinstance(result, Delivered):
        result = {"delivery": result.way, "operation" if result.way == "mailbox" else "result": result.value}
    value = json.encode(result).strip()
    if value.startswith(b"{"):
        return {"content": _as_text(value), "structuredContent": Raw(value)}
    return {"content": _as_text(value)}


def error_result(error: HtbpError) -> dict[str, Any]:
    return _failure(error.body, error.code)


def _failure(value: object, outcome: str) -> dict[str, Any]:
    audit.note(outcome=outcome)
    return tool_result(value, modern=False) | {"isError": True}


def _passed_on(whole: Raw, modern: bool) -> dict[str, Any]:
    """Whole, but for two things that would make the client throw it away."""
    try:
        members: dict[str, Any] = json.decode(whole, dict[str, Raw])
    except ValueError:
        raise malformed() from None
    if members.get("isError") == TRUE:
        audit.note(outcome="tool_error")
    structured = members.get("structuredContent")
    if structured and not modern and memoryview(structured)[0] != ord("{"):
        del members["structuredContent"]  # Only the modern era allows other values than objects.
        if not json.decode(members.get("content", b"[]"), object):
            members.pop("content", None)
    if "content" not in members:
        members["content"] = _as_text(bytes(structured)) if structured else []
    return members


def _as_text(value: bytes) -> list[dict[str, object]]:
    return [
        {"type": "text", "text": Raw(value) if value.startswith(b'"') else value.decode(errors="replace")}
    ]
