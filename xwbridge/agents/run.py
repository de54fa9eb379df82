"""One agent at work on one prompt. This is what a provider reports to."""

from msgspec import structs
from twisted.internet.defer import CancelledError, Deferred, succeed

from xwbridge.agents import tally
from xwbridge.agents.events import Event, Text, ToolCall, Usage, Words
from xwbridge.agents.feed import origin_of
from xwbridge.agents.prompts import shorten
from xwbridge.agents.provider import Permission, Provider, Task, TaskFailed
from xwbridge.agents.records import Conversation
from xwbridge.agents.turn import Phase, Turn
from xwbridge.agents.workspaces import Workspaces
from xwbridge.wire.beat import Beat
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.jsonrpc import RpcError
from xwbridge.wire.pending import NoAnswer

MAX_OUTPUT_CHARACTERS = 64 << 20
MAX_FIELD_CHARACTERS = 64 << 10
MAX_OPEN_TOOL_CALLS = 1000


class Run:
    def __init__(
        self,
        turn: Turn,
        provider: Provider,
        conversation: Conversation,
        workspaces: Workspaces,
        beat: Beat,
        step: str = "",
    ) -> None:
        self._turn, self._feed, self._provider = turn, turn.session.feed, provider
        self._conversation, self._workspaces, self._beat = conversation, workspaces, beat
        self._origin = origin_of(turn.id, step=step, provider=provider.id) if step else turn.origin
        self._chunks = [] if step else turn.chunks
        self._room = MAX_OUTPUT_CHARACTERS
        self._open_tools: dict[str, None] = {}
        self._asking: dict[Deferred[bool], None] = {}
        self._usage: Usage | None = None
        self._spoken: set[Words] = set()
        self._over = False
        #: Whether the agent has shown that it got the prompt.
        self._heard = False

    @property
    def text(self) -> str:
        return "".join(self._chunks)

    async def perform(self, task: Task) -> str:
        """The agent's answer. Raises what `Provider.run` may, with its own words for connection faults."""
        self._directory = task.directory
        self._turn.closers.append(self._close)
        self._beat.impatient.add(self)
        provider = self._provider
        try:
            outcome = await (provider.rejoin if self._turn.rejoining else provider.run)(task, self)
            self._heard = True
        except (Disconnected, NoAnswer, RpcError, TooLong) as error:
            raise TaskFailed(f"{provider.label} failed: {error}") from None
        finally:
            self._close()
            while self._asking and self._turn.phase is not Phase.LEFT:
                self._asking.popitem()[0].cancel()
        if not self._turn.is_live:
            raise CancelledError
        if outcome.handle is not None:
            self._conversation.handle = outcome.handle
        self._turn.result.model = outcome.model or self._turn.result.model
        if outcome.text and not self._chunks:
            tally.text_came(self._turn)
            self._chunks.append(outcome.text)
            self._feed.add(self._origin, Text(outcome.text))
        return self.text if outcome.text is None else outcome.text

    def say(self, text: str, kind: Words = Text) -> None:
        self._heard = True
        if text and not self._over:
            self._feed.hold(self._origin, kind, text)
            if kind is Text:
                self._chunks.append(text)
            if kind not in self._spoken:
                self._begin_speaking(kind)
            self._room -= len(text)
            if self._room < 0:
                self._stop_as_too_large()

    def report(self, event: Event) -> None:
        if self._over:
            return
        self._heard = True
        if isinstance(event, ToolCall):
            event = self._track(event)
        elif isinstance(event, Usage):
            event = self._usage = _merged(self._usage, event)
        self._room -= len(self._feed.add(self._origin, event)[1])
        self._feed.flush()
        if self._room < 0:
            self._stop_as_too_large()

    def remember(self, handle: str) -> Deferred[None]:
        self._conversation.handle = handle
        return self._turn.session.save()

    def ask(self, permission: Permission) -> Deferred[bool]:
        if self._provider.settings.approvals == "allow" and not self._over:
            return succeed(True)
        asking = Deferred.fromCoroutine(self._decide(permission))
        self._asking[asking] = None

        def settled(verdict: bool) -> bool:
            self._asking.pop(asking, None)
            return verdict

        return asking.addBoth(settled)

    def notice(self, text: str) -> None:
        if not self._over:
            self._turn.notice(text)

    async def _decide(self, permission: Permission) -> bool:
        self._heard = True
        edits = permission.kind == "edit" and permission.paths
        harmless = edits and await self._workspaces.contains(self._directory, permission.paths)
        if self._over:
            raise CancelledError
        return bool(harmless) or await self._turn.ask_person(self._origin, permission)

    def _begin_speaking(self, kind: Words) -> None:
        self._spoken.add(kind)
        if kind is Text:
            self._beat.impatient.discard(self)
            tally.text_came(self._turn)
        self._beat.release_at_once(self._feed.flush)

    def _stop_as_too_large(self) -> None:
        limit = f"{MAX_OUTPUT_CHARACTERS >> 20} MiB"
        self._turn.stop("failed", f"The agent's output is over the limit of {limit}", "OUTPUT_TOO_LARGE")

    def _track(self, call: ToolCall) -> ToolCall:
        self._turn.result.used_tools = True
        if call.status != "running":
            self._open_tools.pop(call.tool_call_id, None)
        elif len(self._open_tools) < MAX_OPEN_TOOL_CALLS:
            self._open_tools[call.tool_call_id] = None
        return structs.replace(
            call,
            title=_cut(call.title),
            input=_cut(call.input),
            output=_cut(call.output),
            diff=_cut(call.diff),
        )

    def _close(self) -> None:
        """Stop listening, and close what the agent left open."""
        turn, was_over, self._over = self._turn, self._over, True
        self._beat.impatient.discard(self)
        if was_over or turn.phase is Phase.LEFT:
            return
        if self._heard:
            self._conversation.knows = turn.number
        for call_id in self._open_tools:
            self._feed.add(self._origin, ToolCall(call_id, "completed" if turn.is_live else "cancelled"))
        if self._usage:
            turn.result.usage = _added(turn.result.usage, self._usage)


def _cut(text: str | None) -> str | None:
    return text and shorten(text, MAX_FIELD_CHARACTERS)


def _merged(earlier: Usage | None, later: Usage) -> Usage:
    known = {name: value for name, value in structs.asdict(later).items() if value is not None}
    return structs.replace(earlier or Usage(), **known)


def _added(total: Usage | None, more: Usage) -> Usage:
    if total is None:
        return more
    counts = "input_tokens", "output_tokens", "total_tokens"
    return Usage(**{name: (getattr(total, name) or 0) + (getattr(more, name) or 0) for name in counts})
