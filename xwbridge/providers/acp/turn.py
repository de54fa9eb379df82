"""One prompt's updates and questions, translated."""

import re
from typing import Literal

from msgspec.structs import replace
from twisted.internet.defer import CancelledError
from twisted.logger import Logger

from xwbridge.agents.events import Plan, PlanEntry, Reasoning, Usage
from xwbridge.agents.provider import Progress, TaskFailed
from xwbridge.providers.acp import tools
from xwbridge.providers.acp.agents import Agent
from xwbridge.providers.acp.messages import Block, PermissionRequest, PromptResult, Tokens, Update

NOT_ANSWERED = {"outcome": {"outcome": "cancelled"}}

_STEP_STATES: dict[str, Literal["in_progress", "completed"]] = {
    "in_progress": "in_progress",
    "completed": "completed",
}
_CUT_SHORT = {
    "max_tokens": "The agent stopped early: it reached its limit of tokens.",
    "max_turn_requests": "The agent stopped early: it reached its limit of steps, or was repeating itself.",
}
_FAILED = {
    "refusal": "the agent refused this prompt",
    "cancelled": "the agent cancelled the turn by itself",
}

log = Logger()


class Turn:
    def __init__(self, agent: Agent, progress: Progress) -> None:
        self.cancelled = False
        self._agent, self._progress = agent, progress
        self._usage = Usage()
        self._chunks = 0
        self._after_tool = False
        self._first_chunk = ""
        #: The first chunk looks like the reason for a failure. Only what follows can tell.
        self._withheld = False

    def on_update(self, update: Update) -> None:
        match update.session_update:
            case "agent_message_chunk":
                if text := self._text_of(update):
                    self._say(text)
            case "agent_thought_chunk":
                # Gemini opens each thought with its subject in bold, even when there is none.
                if text := self._text_of(update).removeprefix("****\n"):
                    self._progress.say(text, Reasoning)
            # Agents call a command that the cancel killed "completed".
            case "tool_call" | "tool_call_update" if not self.cancelled:
                self._release_first_chunk()
                self._after_tool = True
                self._progress.report(tools.event_for(update))
            case "plan":
                steps = [
                    PlanEntry(s.content, _STEP_STATES.get(s.status, "pending")) for s in update.entries or ()
                ]
                self._progress.report(Plan(steps))
            case "usage_update":
                self._report_usage(context_used=update.used, context_size=update.size)

    async def on_question(self, request: PermissionRequest, *, is_ours: bool) -> object:
        """`is_ours` is for a tool of the bridge's, which asks for itself where that is needed."""
        if self.cancelled:
            return NOT_ANSWERED
        permission = tools.permission_for(request.tool_call, self._agent.patience)
        try:
            allowed = is_ours or await self._progress.ask(permission)
        except CancelledError:
            return NOT_ANSWERED
        # Never an "always" option: the agent would apply it to other sessions too.
        wanted = "allow_once" if allowed else "reject_once"
        if option := next((option for option in request.options if option.kind == wanted), None):
            return {"outcome": {"outcome": "selected", "optionId": option.option_id}}
        if allowed:
            self._progress.notice("The agent offered no way to allow this just once, so it was denied.")
        return NOT_ANSWERED

    def finish(self, result: PromptResult, spent_before: Tokens) -> None:
        """Raises `TaskFailed` unless the result is that of a good turn."""
        if result.stop_reason in _FAILED:
            raise TaskFailed(_FAILED[result.stop_reason])
        if self._agent.failure_text and not result.usage:
            # Once it has streamed anything, it keeps the reason to itself.
            said_why = self._chunks == 1 and not self._after_tool
            raise TaskFailed(
                self._first_chunk if said_why else "its model failed; the agent's own log says why"
            )
        if self._chunks == 1 and _matches(self._agent.giving_up_text, self._first_chunk):
            raise TaskFailed(self._first_chunk)
        self._release_first_chunk()
        if result.stop_reason in _CUT_SHORT:
            self._progress.notice(_CUT_SHORT[result.stop_reason])
        if spent := result.usage:
            self._report_usage(
                input_tokens=spent.input_tokens - spent_before.input_tokens,
                output_tokens=spent.output_tokens - spent_before.output_tokens,
                total_tokens=spent.total_tokens - spent_before.total_tokens,
            )

    def _text_of(self, update: Update) -> str:
        text = update.content.text if isinstance(update.content, Block) else ""
        if _matches(self._agent.noise, text):
            log.info("{agent} says: {text}", agent=self._agent.names[0], text=text[:300])
            return ""
        return text

    def _say(self, text: str) -> None:
        if self._after_tool:
            self._after_tool = False
            text = ("\n\n" if self._chunks else "") + text.lstrip("\n")
        self._chunks += 1
        if self._chunks == 1:
            self._first_chunk = text
            self._withheld = any(
                _matches(pattern, text) for pattern in (self._agent.failure_text, self._agent.giving_up_text)
            )
            if self._withheld:
                return
        self._release_first_chunk()
        self._progress.say(text)

    def _release_first_chunk(self) -> None:
        if self._withheld:
            self._withheld = False
            self._progress.say(self._first_chunk)

    def _report_usage(self, **counts: int | None) -> None:
        self._usage = replace(self._usage, **counts)
        self._progress.report(self._usage)


def _matches(pattern: re.Pattern[str] | None, text: str) -> bool:
    return bool(pattern and pattern.match(text))
