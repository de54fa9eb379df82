"""Codex's items and approval requests, as our events and questions."""

from collections.abc import Callable
from typing import Literal

from attrs import frozen

from xwbridge.agents.events import ToolCall
from xwbridge.agents.provider import Permission
from xwbridge.providers.codex.messages import Change, Item, Question
from xwbridge.wire import json

_SIGNS = {"add": "+", "delete": "-"}


def event_for(item: Item, finished: bool) -> ToolCall | None:
    """None unless the item is the use of a tool."""
    status: Literal["running", "completed", "failed"] = "running"
    if finished:
        status = "failed" if item.status in ("failed", "declined") else "completed"
    match item.type:
        case "commandExecution":
            return ToolCall(item.id, status, item.command, "execute", item.command, item.aggregated_output)
        case "fileChange":
            return ToolCall(item.id, status, _edit_title(item.changes), "edit", diff=_diff(item.changes))
        case "mcpToolCall":
            title, output = f"{item.server}: {item.tool}", item.error or item.result
            return ToolCall(item.id, status, title, "other", _as_text(item.arguments), _as_text(output))
        case "webSearch":
            return ToolCall(item.id, status, "Search the web", "search", item.query)
        case "imageView":
            return ToolCall(item.id, status, f"View {item.path}", "read")
        case "collabAgentToolCall" | "imageGeneration":
            return ToolCall(item.id, status, item.tool or "Make an image", "other")
    return None


@frozen
class Approval:
    """One kind of request from Codex."""

    #: From the request and the changes of its item. None for what a yes or no cannot answer.
    describe: Callable[[Question, list[Change]], Permission | None]
    answer: Callable[[Question, bool], object]


def _command(question: Question, changes: list[Change]) -> Permission:
    host = (question.network_approval_context or {}).get("host")
    title = f"Connect to {host}" if host else question.reason or "Run a command"
    return Permission(kind="execute", title=title, command=question.command or "")


def _edit(question: Question, changes: list[Change]) -> Permission:
    if question.grant_root:
        title = f"Write anywhere under {question.grant_root}"
        return Permission(kind="other", title=title, diff=_diff(changes))
    if not changes:
        return Permission(kind="other", title=question.reason or "Change files")
    paths = tuple(path for change in changes for path in (change.path, change.kind.move_path) if path)
    return Permission(kind="edit", title=_edit_title(changes), diff=_diff(changes), paths=paths)


def _wider_sandbox(question: Question, changes: list[Change]) -> Permission:
    title = question.reason or "Widen its sandbox for this turn"
    return Permission(kind="other", title=title, command=_as_text(question.permissions) or "")


def _mcp_tool(question: Question, changes: list[Change]) -> Permission | None:
    meta = question.meta or {}
    if meta.get("codex_approval_kind") != "mcp_tool_call":
        return None
    return Permission(kind="other", title=question.message, command=_as_text(meta.get("tool_params")) or "")


def _decision(question: Question, allowed: bool) -> object:
    return {"decision": "accept" if allowed else "decline"}


def _grant(question: Question, allowed: bool) -> object:
    granted = {name: grant for name, grant in question.permissions.items() if grant and allowed}
    return {"permissions": granted, "scope": "turn"}


def _action(question: Question, allowed: bool) -> object:
    return {"action": "accept", "content": {}} if allowed else {"action": "decline"}


APPROVALS = {
    "item/commandExecution/requestApproval": Approval(_command, _decision),
    "item/fileChange/requestApproval": Approval(_edit, _decision),
    "item/permissions/requestApproval": Approval(_wider_sandbox, _grant),
    "mcpServer/elicitation/request": Approval(_mcp_tool, _action),
}


def _as_text(value: object) -> str | None:
    return json.encode(value).decode() if value else None


def _edit_title(changes: list[Change]) -> str:
    return "Edit " + ", ".join(change.path for change in changes)


def _diff(changes: list[Change]) -> str:
    return "".join(f"--- {c.path}\n+++ {c.kind.move_path or c.path}\n{_hunks(c)}" for c in changes)


def _hunks(change: Change) -> str:
    """For a file that is added or deleted, Codex sends the bare content."""
    sign = _SIGNS.get(change.kind.type, "")
    return "".join(f"{sign}{line}\n" for line in change.diff.splitlines())
