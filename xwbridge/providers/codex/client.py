"""One connection to a Codex app-server, and the threads that are open on it."""

from collections.abc import Callable, Collection, Coroutine
from functools import partial
from typing import Any

from twisted.internet.defer import CancelledError, Deferred, TimeoutError

from xwbridge import __version__
from xwbridge.agents.provider import (
    CANCEL_GRACE_SECONDS,
    ConversationLost,
    Outcome,
    Task,
    TaskFailed,
    TaskLost,
)
from xwbridge.agents.tools import ToolServer
from xwbridge.providers.client import Client
from xwbridge.providers.codex import items, messages
from xwbridge.providers.codex.turn import Turn
from xwbridge.providers.programs import Program
from xwbridge.providers.thinking import nearest_level
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.jsonrpc import Call, Handler, Peer, RpcError
from xwbridge.wire.process import Confinement
from xwbridge.wire.spliced import Base64
from xwbridge.wire.waiting import Latch

CODEX = Program(
    confinement=Confinement.NAMESPACE,
    command=("codex", "app-server"),
    variables=("CODEX_HOME", "CODEX_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    how_to_install="install it with `npm install -g @openai/codex`",
    how_to_log_in="run `codex login`",
)

#: A call may wait for a person or for another agent. The turn's own limit ends it.
_TOOL_SECONDS = 7 * 86_400
_USUAL_EFFORTS = ("low", "medium", "high")
#: Leaves the rest of the grace for the cancel to be reported.
_STOP_SECONDS = CANCEL_GRACE_SECONDS - 1

_NEWS: dict[str, tuple[type[messages.About], Callable[[Turn, Any], None]]] = {
    "turn/started": (messages.TurnNews, Turn.on_turn_started),
    "turn/completed": (messages.TurnNews, Turn.on_turn_completed),
    "turn/plan/updated": (messages.PlanNews, Turn.on_plan),
    "item/started": (messages.ItemNews, Turn.on_item_started),
    "item/completed": (messages.ItemNews, Turn.on_item_completed),
    "item/agentMessage/delta": (messages.Delta, Turn.on_text),
    "item/reasoning/textDelta": (messages.Delta, Turn.on_reasoning),
    "item/reasoning/summaryTextDelta": (messages.Delta, Turn.on_reasoning),
    "item/reasoning/summaryPartAdded": (messages.Delta, Turn.on_reasoning_part),
    "thread/tokenUsage/updated": (messages.UsageNews, Turn.on_usage),
    "serverRequest/resolved": (messages.Resolved, Turn.on_resolved),
    "error": (messages.ErrorNews, Turn.on_error),
}


class CodexClient(Client):
    def __init__(self, clock: Any, channel: Channel) -> None:
        requests = {
            method: Handler(messages.Question, partial(self._on_question, approval))
            for method, approval in items.APPROVALS.items()
        }
        news = {
            method: Handler(shape, partial(self._on_news, take)) for method, (shape, take) in _NEWS.items()
        }
        super().__init__(Peer(clock, channel, requests, news))
        self._clock = clock
        self._models: list[messages.Model] = []
        #: The open threads, each with the model that it uses when a task names none.
        self._default_models: dict[str, str] = {}
        self._turns: dict[str, Turn] = {}
        channel.closed.listen(self._on_closed)

    async def greet(self) -> None:
        """Raises `Disconnected` if Codex is of no use."""
        # Ending a thread's commands, and resuming with its latest turn, count as experimental.
        hello = {
            "clientInfo": {"name": "xwbridge", "version": __version__},
            "capabilities": {"experimentalApi": True},
        }
        await self.request("initialize", hello, object)
        self.peer.notify("initialized", {})
        login = await self.request("account/read", {}, messages.Account)
        if login.requires_openai_auth and not login.account:
            raise Disconnected(CODEX.logged_out("it is not logged in"))
        self._models = (await self.request("model/list", {"includeHidden": True}, messages.Models)).data

    async def run(self, task: Task, turn: Turn, server: ToolServer | None) -> Outcome:
        if turn.thread_id not in self._default_models:
            await (self._resume_thread if turn.thread_id else self._start_thread)(task, turn, server)
        model = task.model or self._default_models[turn.thread_id]
        params = {
            "threadId": turn.thread_id,
            "clientUserMessageId": task.id,
            "input": _input(task),
            "model": model or None,
            "effort": nearest_level(task.thinking, self._efforts(model)),
        }
        await self._follow(turn, self._start_turn(turn, params))
        return Outcome(model=model)

    async def rejoin(self, task: Task, turn: Turn) -> Outcome:
        await self._follow(turn, self._find_turn(task, turn))
        return Outcome(model=task.model)

    def release(self, handle: str) -> Deferred[object]:
        # Nothing else unloads a thread. Its record stays on disk.
        self._default_models.pop(handle, None)
        return self.attempt("thread/archive", {"threadId": handle})

    async def _start_thread(self, task: Task, turn: Turn, server: ToolServer | None) -> None:
        opened = await self.request(
            "thread/start", {"cwd": str(task.directory), **_policy(server)}, messages.OpenedThread
        )
        self._default_models[opened.thread.id] = opened.model
        turn.thread_id = opened.thread.id
        await turn.progress.remember(opened.thread.id)

    async def _resume_thread(self, task: Task, turn: Turn, server: ToolServer | None) -> None:
        if server:  # A listener that still has the thread loaded would keep its old server.
            await self.release(task.handle)
        # A process that hands a thread over archives it. For any other thread, this is refused.
        await self.attempt("thread/unarchive", {"threadId": task.handle})
        try:
            opened = await self._subscribe(task, task.handle, server)
        except RpcError:
            raise ConversationLost from None
        if opened.thread.status.type == "active" and opened.latest_turn:
            # We gave up on that turn while its listener was out of reach. A new one would join it.
            await self._interrupt(task.handle, opened.latest_turn.id)
            await self._end_commands(task.handle)
        # The thread has kept whichever model a task last named.
        settings = await self.request("config/read", {"cwd": str(task.directory)}, messages.Configuration)
        usual = next((model.model for model in self._models if model.is_default), opened.model)
        self._default_models[task.handle] = settings.config.model or usual

    def _subscribe(
        self, task: Task, thread_id: str, server: ToolServer | None
    ) -> Deferred[messages.OpenedThread]:
        latest = {"excludeTurns": True, "initialTurnsPage": {"limit": 1, "itemsView": "full"}}
        params = {"threadId": thread_id, "cwd": str(task.directory), **latest, **_policy(server)}
        return self.request("thread/resume", params, messages.OpenedThread)

    async def _start_turn(self, turn: Turn, params: object) -> None:
        turn.sent = True
        turn.id = (await self.request("turn/start", params, messages.StartedTurn)).turn.id

    async def _find_turn(self, task: Task, turn: Turn) -> None:
        try:
            opened = await self._subscribe(task, turn.thread_id, None)
        except RpcError:
            raise TaskLost from None
        if not (state := opened.latest_turn):
            raise TaskLost
        prompts = [item.client_id for item in state.items if item.type == "userMessage"]
        running = state.status == "inProgress"
        # A turn's prompt is recorded a moment after the turn.
        ours = task.id in prompts or (running and not prompts)
        if not ours or (running and opened.thread.status.type != "active"):
            raise TaskLost
        turn.catch_up(state)

    async def _follow(self, turn: Turn, beginning: Coroutine[Any, Any, None]) -> None:
        self._turns[turn.thread_id] = turn
        # Not cancelled with the task: the turn's id is needed to stop it.
        begun: Latch[Any] = Latch()
        Deferred.fromCoroutine(beginning).addBoth(begun.fire)
        try:
            await begun.wait()
            end = await turn.ended.wait()
        except CancelledError:
            await self._stop(turn, begun)
            raise
        finally:
            del self._turns[turn.thread_id]
        if isinstance(end, str):
            raise Disconnected(end)
        if end.status == "interrupted":
            raise TaskLost("Codex was restarted or interrupted during the turn. Send a message to go on.")
        if end.status != "completed":
            raise self._failure(end.error or messages.TurnError(message="no reason given"))

    async def _stop(self, turn: Turn, begun: Latch[Any]) -> None:
        async def stop() -> None:
            await begun.wait()
            await self._interrupt(turn.thread_id, turn.id)
            await turn.ended.wait()
            await self._end_commands(turn.thread_id)

        try:
            await Deferred.fromCoroutine(stop()).addTimeout(_STOP_SECONDS, self._clock)
        except (RpcError, Disconnected, TaskLost, TimeoutError):
            self.unfit.fire("it did not stop cleanly when a turn was cancelled")

    async def _interrupt(self, thread_id: str, turn_id: str) -> None:
        # Refused if the turn has just ended by itself.
        await self.attempt("turn/interrupt", {"threadId": thread_id, "turnId": turn_id})

    async def _end_commands(self, thread_id: str) -> None:
        """An interrupt leaves them running."""
        await self.request("thread/backgroundTerminals/clean", {"threadId": thread_id}, object)

    def _efforts(self, name: str) -> Collection[str]:
        listed = (model.supported_reasoning_efforts for model in self._models if model.model == name)
        return [effort.reasoning_effort for effort in next(listed, [])] or _USUAL_EFFORTS

    def _failure(self, error: messages.TurnError) -> TaskFailed:
        if error.codex_error_info == "unauthorized" or "status 401" in error.message:
            # Only a new process reads new credentials.
            self.unfit.fire("its credentials were refused")
            return TaskFailed(CODEX.logged_out(error.message))
        return TaskFailed(error.message)

    def _on_news(self, take: Callable[[Turn, Any], None], news: messages.About) -> None:
        # A command that an earlier turn left running may end during this one.
        if (turn := self._turns.get(news.thread_id)) and news.turn_id in (None, turn.id):
            take(turn, news)

    async def _on_question(self, approval: items.Approval, question: messages.Question, call: Call) -> object:
        turn = self._turns.get(question.thread_id) or await self._turn_above(question.thread_id)
        return approval.answer(question, turn is not None and await turn.allows(approval, question, call.id))

    async def _turn_above(self, thread_id: str) -> Turn | None:
        """A sub-agent works in a thread of its own, and asks in that thread's name."""
        read = await self.request("thread/read", {"threadId": thread_id}, messages.OpenedThread)
        parent = read.thread.parent_thread_id
        return (self._turns.get(parent) or await self._turn_above(parent)) if parent else None

    def _on_closed(self, reason: str) -> None:
        for turn in list(self._turns.values()):
            turn.on_disconnect(reason)


def _policy(server: ToolServer | None) -> dict[str, object]:
    """Sent with every start and resume, since Codex forgets the sandbox and the server."""
    # Or it waits for a model that is out of reach without end, and the user is told nothing.
    config: dict[str, object] = {"features.unbounded_connection_retries": False}
    if server:
        config[f"mcp_servers.{server.name}"] = {
            "url": server.url,
            "http_headers": {"Authorization": f"Bearer {server.secret}"},
            "default_tools_approval_mode": "approve",  # The bridge asks, about the calls that need it.
            "tool_timeout_sec": _TOOL_SECONDS,
        }
    asking = {"approvalPolicy": "on-request", "approvalsReviewer": "user"}
    return {"sandbox": "workspace-write", **asking, "config": config}


def _input(task: Task) -> list[object]:
    images = [
        {"type": "image", "url": Base64(image.content, f"data:{image.media_type};base64,")}
        for image in task.attachments
        if image.is_image
    ]
    return [{"type": "text", "text": task.prompt}, *images]
