"""Turns an adapter's updates into events, and carries approvals back to it."""

import contextlib
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any

from msgspec import Raw
from twisted.internet.defer import Deferred

from xwbridge.agents.events import Event, Plan, Reasoning, ToolCall, Usage
from xwbridge.agents.provider import Permission, Progress
from xwbridge.providers.adapter.shapes import ApprovalUpdate, Update
from xwbridge.wire import json
from xwbridge.wire.waiting import spawn

_EVENTS: dict[str | None, type[Event]] = {"tool_call": ToolCall, "plan": Plan, "usage": Usage}


class Relay:
    """For one task. An adapter that `replays` sends a turn from its start each time we return to it."""

    def __init__(
        self, clock: Any, progress: Progress, answer: Callable[[str, bool], Awaitable[None]], replays: bool
    ) -> None:
        self._clock, self._progress, self._answer, self._replays = clock, progress, answer, replays
        #: How much of the text an earlier daemon has already relayed.
        self._known = len(progress.text)
        self._seq = 0
        self._asking: dict[str, Deferred[None]] = {}

    def on_update(self, update: Update, raw: Raw) -> None:
        if self._replays:
            if update.seq <= self._seq:
                return
            self._seq = update.seq
        kind = update.type or update.state or update.event
        if kind == "delta":
            self._on_text(update.delta or update.text or _text_in(update.message, "content"))
        elif isinstance(update.update, dict):
            self._on_acp_update(update.update)
        else:
            with contextlib.suppress(ValueError):
                self._on_other(kind, raw)

    def _on_text(self, text: str) -> None:
        if self._known:
            text, self._known = text[self._known :], max(0, self._known - len(text))
        self._progress.say(text)

    def _on_acp_update(self, update: dict[str, object]) -> None:
        text = _text_in(update.get("content"), "text") or _text_in(update, "text")
        kind = update.get("sessionUpdate", "agent_message_chunk")
        if kind == "agent_message_chunk":
            self._on_text(text)
        elif kind == "agent_thought_chunk":
            self._progress.say(text, Reasoning)

    def _on_other(self, kind: str | None, raw: Raw) -> None:
        if kind == "approval":
            approval = json.decode(raw, ApprovalUpdate)
            self._asking[approval.approval_id] = spawn(self._ask(approval))
        elif kind == "approval_resolved":
            if asking := self._asking.pop(json.decode(raw, ApprovalUpdate).approval_id, None):
                asking.cancel()
        elif kind == "reasoning" and not self._known:
            self._progress.say(json.decode(raw, Reasoning).text, Reasoning)
        elif kind in _EVENTS and not self._known:
            self._progress.report(json.decode(raw, _EVENTS[kind]))

    async def _ask(self, approval: ApprovalUpdate) -> None:
        left = datetime.fromisoformat(approval.expires_at).timestamp() - self._clock.seconds()
        # Its paths go into the title: they lie on its machine, so ours must not judge them.
        title = "\n".join([approval.title, *approval.paths])
        permission = Permission(
            kind=approval.kind,
            title=title,
            command=approval.command,
            diff=approval.diff,
            patience=max(left, 1),
        )
        allowed = await self._progress.ask(permission)
        self._asking.pop(approval.approval_id, None)
        await self._answer(approval.approval_id, allowed)


def _text_in(holder: object, name: str) -> str:
    text = holder.get(name) if isinstance(holder, dict) else holder
    return text if isinstance(text, str) else ""
