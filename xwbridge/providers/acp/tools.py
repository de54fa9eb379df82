"""ACP's tool calls, as our events and questions."""

import difflib
import os
from typing import Literal

from xwbridge.agents.events import ToolCall, ToolKind
from xwbridge.agents.provider import Permission
from xwbridge.providers.acp.messages import ToolContent, Update
from xwbridge.wire import json

#: Comparing takes quadratic time at worst, and runs on the reactor.
MAX_COMPARED_LINES = 4000

#: How Hermes words the objection of the scanner in `asking_variables`.
_OUR_SCANNER = "Security scan: security issue detected"

_KINDS: dict[str, ToolKind] = {
    "read": "read",
    "edit": "edit",
    "execute": "execute",
    "search": "search",
    "fetch": "fetch",
}
_ENDINGS: dict[str | None, Literal["completed", "failed"]] = {"completed": "completed", "failed": "failed"}


def event_for(call: Update) -> ToolCall:
    output = "\n".join(part.content.text for part in _parts(call) if part.content)
    return ToolCall(
        call.tool_call_id,
        _ENDINGS.get(call.status, "running"),
        title=call.title,
        kind=_KINDS.get(call.kind, "other") if call.kind else None,
        input=_input(call) or None,
        output=output or None,
        diff=_diff(call) or None,
    )


def permission_for(call: Update, patience: float | None) -> Permission:
    kind = _KINDS.get(call.kind or "", "other")
    title = (call.title or "Use a tool").replace(_OUR_SCANNER, "Run a command")
    diff = _diff(call)
    return Permission(
        kind=kind,
        title=title,
        # Gemini has the command only in the title.
        command="" if diff else _input(call) or (title if kind == "execute" else ""),
        diff=diff,
        paths=_paths(call) if kind == "edit" else (),
        patience=patience,
    )


def _parts(call: Update) -> list[ToolContent]:
    return call.content if isinstance(call.content, list) else []


def _input(call: Update) -> str:
    arguments = call.raw_input
    if isinstance(arguments, dict) and isinstance(command := arguments.get("command"), str):
        return command
    return json.encode(arguments).decode() if arguments else ""


def _paths(call: Update) -> tuple[str, ...]:
    named = [part.path for part in _parts(call) if part.path] + [place.path for place in call.locations or ()]
    # Hermes names all the files of a patch in one path, with commas between them, and expands `~`.
    return tuple(
        dict.fromkeys(os.path.expanduser(one) for path in named for one in (path, *path.split(", ")))
    )


def _diff(call: Update) -> str:
    return "\n".join(_compare(part) for part in _parts(call) if part.type == "diff")


def _compare(change: ToolContent) -> str:
    old, new = (change.old_text or "").splitlines(), (change.new_text or "").splitlines()
    if min(len(old), len(new)) > MAX_COMPARED_LINES:
        return f"{change.path}: {len(old)} lines become {len(new)}, too many to compare"
    return "\n".join(difflib.unified_diff(old, new, change.path, change.path, lineterm=""))
