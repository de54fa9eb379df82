"""The gateway's tool events, as ours."""

from xwbridge.agents.events import ToolCall, ToolKind
from xwbridge.providers.openclaw.shapes import Message, ToolEvent, ToolResult
from xwbridge.wire import json

_KINDS: dict[str, ToolKind] = {
    "read": "read",
    "write": "edit",
    "edit": "edit",
    "apply_patch": "edit",
    "exec": "execute",
    "process": "execute",
    "web_search": "search",
    "memory_search": "search",
    "web_fetch": "fetch",
}


def tool_call(event: ToolEvent) -> ToolCall | None:
    """None for the updates between a call's start and its result."""
    kind = _KINDS.get(event.name, "other")
    if event.phase == "start":
        command = event.args.get("command") if isinstance(event.args, dict) else None
        given = command if isinstance(command, str) else json.encode(event.args).decode()
        return ToolCall(event.tool_call_id, "running", event.name, kind, given)
    if event.phase != "result":
        return None
    result = event.result if isinstance(event.result, ToolResult) else ToolResult(event.result or "")
    patch = result.details.get("patch") if isinstance(result.details, dict) else None
    return ToolCall(
        event.tool_call_id,
        "failed" if event.is_error else "completed",
        event.name,
        kind,
        output=Message(content=result.content).text or None,
        diff=patch if isinstance(patch, str) else None,
    )
