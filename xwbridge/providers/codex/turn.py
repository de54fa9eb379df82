"""One turn's notifications and questions, translated. It may outlast several connections."""

from typing import Literal

from twisted.internet.defer import CancelledError, Deferred
from twisted.logger import Logger

from xwbridge.agents.events import Plan, PlanEntry, Reasoning, Usage
from xwbridge.agents.provider import Progress
from xwbridge.providers.codex import items, messages
from xwbridge.wire.jsonrpc import RequestId
from xwbridge.wire.waiting import Latch

_STEP_STATES: dict[str, Literal["in_progress", "completed"]] = {
    "inProgress": "in_progress",
    "completed": "completed",
}

log = Logger()


class Turn:
    def __init__(self, progress: Progress, thread_id: str) -> None:
        self.progress, self.thread_id = progress, thread_id
        #: Codex's id for it, once known.
        self.id = ""
        #: Whether Codex may have received it.
        self.sent = False
        #: Its final state, or why the connection was lost.
        self.ended: Latch[messages.TurnState | str] = Latch()
        self._answer = _Answer(progress)
        self._changes: dict[str, list[messages.Change]] = {}
        self._questions: dict[RequestId, Deferred[bool]] = {}
        self._spent_before: tuple[int, int] | None = None
        self._has_reasoned = False

    def catch_up(self, state: messages.TurnState) -> None:
        """Go on from Codex's own record of the turn, which holds the items finished so far."""
        self.id, self.ended, self._answer = state.id, Latch(), _Answer(self.progress)
        for item in state.items:
            self._take(item, finished=item.status != "inProgress")
        if state.status != "inProgress":
            self.ended.fire(state)

    def on_disconnect(self, reason: str) -> None:
        for question in list(self._questions.values()):
            question.cancel()
        self.ended.fire(reason)

    def on_turn_started(self, news: messages.TurnNews) -> None:
        """This may overtake the answer to `turn/start`."""
        self.id = self.id or news.turn.id

    def on_turn_completed(self, news: messages.TurnNews) -> None:
        if news.turn.id == self.id:
            self.ended.fire(news.turn)

    def on_item_started(self, news: messages.ItemNews) -> None:
        self._take(news.item, finished=False)

    def on_item_completed(self, news: messages.ItemNews) -> None:
        self._take(news.item, finished=True)

    def on_text(self, news: messages.Delta) -> None:
        self._answer.extend(news.item_id, news.delta)

    def on_reasoning(self, news: messages.Delta) -> None:
        self._has_reasoned = True
        self.progress.say(news.delta, Reasoning)

    def on_reasoning_part(self, news: messages.Delta) -> None:
        if self._has_reasoned:
            self.progress.say("\n\n", Reasoning)

    def on_plan(self, news: messages.PlanNews) -> None:
        self.progress.report(
            Plan([PlanEntry(s.step, _STEP_STATES.get(s.status, "pending")) for s in news.plan])
        )

    def on_usage(self, news: messages.UsageNews) -> None:
        total, last = news.token_usage.total, news.token_usage.last
        if self._spent_before is None:
            self._spent_before = (
                total.input_tokens - last.input_tokens,
                total.output_tokens - last.output_tokens,
            )
        read, written = (
            total.input_tokens - self._spent_before[0],
            total.output_tokens - self._spent_before[1],
        )
        context = news.token_usage.model_context_window
        self.progress.report(Usage(read, written, read + written, last.total_tokens, context))

    def on_error(self, news: messages.ErrorNews) -> None:
        if news.will_retry:
            log.info("codex says: {text}", text=news.error.message[:300])

    def on_resolved(self, news: messages.Resolved) -> None:
        if question := self._questions.get(news.request_id):
            question.cancel()

    async def allows(self, approval: items.Approval, question: messages.Question, number: RequestId) -> bool:
        permission = approval.describe(question, self._changes.get(question.item_id, []))
        if permission is None:
            self.progress.notice(
                f"A tool wanted a form filled in, which cannot be done here: {question.message}"
            )
            return False
        self._questions[number] = asked = self.progress.ask(permission)
        try:
            return await asked
        except CancelledError:
            # Not a no: behind a listener, the question has to stay open for the next daemon.
            await self.ended.wait()
            return False
        finally:
            self._questions.pop(number, None)

    def _take(self, item: messages.Item, finished: bool) -> None:
        if item.type == "agentMessage":
            if finished:
                self._answer.complete(item.id, item.text)
            else:
                self._answer.begin(item.id)
        elif event := items.event_for(item, finished):
            self.progress.report(event)
        # The request to approve a change does not repeat it.
        if item.changes and not finished:
            self._changes[item.id] = item.changes
        else:
            self._changes.pop(item.id, None)


class _Answer:
    """Joins a turn's messages, and reports only what lies beyond the text reported before it was made."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._to_skip = len(progress.text)
        self._lengths: dict[str, int] = {}
        #: A message that began while we were away is taken whole, when it is complete.
        self._followed: set[str] = set()

    def begin(self, message: str) -> None:
        self._followed.add(message)

    def extend(self, message: str, text: str) -> None:
        if message in self._followed:
            self._add(message, text)

    def complete(self, message: str, text: str) -> None:
        self._followed.discard(message)
        self._add(message, text[self._lengths.get(message, 0) :])

    def _add(self, message: str, text: str) -> None:
        if not text:
            return
        gap = "\n\n" if self._lengths and message not in self._lengths else ""
        self._lengths[message] = self._lengths.get(message, 0) + len(text)
        text = gap + text
        new, self._to_skip = text[self._to_skip :], max(self._to_skip - len(text), 0)
        if new:
            self._progress.say(new)
