"""A provider's processes: one kept warm, more under load, and each replaced when it has had its day.

A retired process takes no new turn, and is stopped when its last one ends. Its conversations are
resumed elsewhere by their next turn. So is one whose tools have changed, since an agent reads those
when it opens a conversation. For a listener, read "connection" for "process".
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from attrs import frozen
from twisted.application.service import Service
from twisted.internet.defer import Deferred, TimeoutError, succeed
from twisted.internet.interfaces import IDelayedCall
from twisted.logger import Logger

from xwbridge.agents.provider import Task, TaskFailed
from xwbridge.agents.tools import ToolServer
from xwbridge.config import ProviderSettings
from xwbridge.providers.client import Client
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.link import STARTING, Link
from xwbridge.wire.waiting import Latch

T = TypeVar("T")
C = TypeVar("C", bound=Client)

#: Agents keep every conversation in memory, so a process is retired after this many.
MAX_CONVERSATIONS = 200
HANDOVER_SECONDS = 10

log = Logger()


@frozen
class Sharing:
    """How many turns one process runs at once."""

    #: Beyond this, another process is started if one is allowed.
    preferred: int = 32
    #: Beyond this, a turn waits.
    most: int = MAX_CONVERSATIONS


@frozen
class Needs:
    """What a task asks of its process. Only tasks with equal needs share one."""

    variables: tuple[tuple[str, str], ...] = ()
    #: Names a conversation that must have the process to itself.
    alone: str = ""


USUAL = Needs()


class _Process(Generic[C]):
    link: Link[C]

    def __init__(self, needs: Needs) -> None:
        self.needs = needs
        self.turns = 0
        self.last_used = 0.0
        #: Each with the server that it was handed.
        self.conversations: dict[str, ToolServer | None] = {}
        #: Includes those that left. They must not come back: its copy of them is out of date.
        self.seen: set[str] = set()
        self.retired = False
        self.idle_timer: IDelayedCall | None = None

    def suits(self, needs: Needs) -> bool:
        unused = not (self.seen or self.turns)
        return self.needs == needs or (unused and self.needs.variables == needs.variables)

    def holds(self, task: Task) -> bool:
        """Whether the conversation is open here, with the tools that it is to have."""
        if server := self.conversations.get(task.conversation):
            return task.tools is not None and task.tools.is_met_by(server)
        return task.tools is None and task.conversation in self.conversations

    def take_in(self, task: Task) -> ToolServer | None:
        if task.conversation not in self.conversations:
            self.conversations[task.conversation] = task.tools.open() if task.tools else None
            self.seen.add(task.conversation)
            self.retired |= len(self.seen) >= MAX_CONVERSATIONS
        return self.conversations[task.conversation]

    def cancel_idle_timer(self) -> None:
        if self.idle_timer and self.idle_timer.active():
            self.idle_timer.cancel()


class Pool(Service, Generic[C]):
    """`dial` and `greet` are those of a `Link`, but that `dial` is told what the process is for."""

    def __init__(
        self,
        clock: Any,
        label: str,
        settings: ProviderSettings,
        dial: Callable[[Needs], Channel | Awaitable[Channel]],
        greet: Callable[[Channel], Awaitable[C]],
    ) -> None:
        self.sharing = Sharing()
        self._clock, self._label, self._settings = clock, label, settings
        self._dial, self._greet = dial, greet
        self._processes: list[_Process[C]] = []
        self._changed: Latch[None] = Latch()
        #: By account: how many turns have a place, and what those wait for that have none.
        self._placed: Counter[str] = Counter()
        self._lines: dict[str, Latch[None]] = {}
        self._has_started = False

    def startService(self) -> None:
        super().startService()
        self._keep_one_warm()

    def stopService(self) -> Deferred[Any]:
        super().stopService()
        for process in list(self._processes):
            self._stop(process)
        self._announce_change()
        return Deferred.fromCoroutine(self._until_empty())

    @property
    def problem(self) -> str:
        """Empty also while a process is being replaced, since a turn would only wait for that."""
        problems = [process.link.problem for process in self._in_service()]
        if "" in problems:
            return ""
        return next((p for p in problems if p != STARTING), "" if self._has_started else STARTING)

    async def run(
        self, task: Task, turn: Callable[[C, ToolServer | None], Awaitable[T]], needs: Needs = USUAL
    ) -> T:
        """Give `turn` the process that holds the conversation, or one with room for it."""
        while (process := self._choose(task, needs)) is None:
            line = self._lines.setdefault(task.account, Latch())
            if not self._make_room() and task.delegated:
                raise TaskFailed(f"Every process of {self._label} is busy; try again later", "PROVIDER_BUSY")
            await line.wait()
        process.needs = needs
        process.turns += 1
        self._placed[task.account] += 1
        process.cancel_idle_timer()
        self._keep_one_warm()
        try:
            if (former := self._home_of(task.conversation)) and former is not process:
                await self._move_out(task, former)
            client = await process.link.ready()
            if (server := process.take_in(task)) and task.tools:
                with task.tools.in_use(server, client.tool_patience):
                    return await turn(client, server)
            return await turn(client, None)
        finally:
            process.turns -= 1
            process.last_used = self._clock.seconds()
            self._placed[task.account] -= 1
            if not self._placed[task.account]:
                del self._placed[task.account]
            self._review(process)

    def release(self, conversation: str, handle: str) -> Deferred[object]:
        released: Deferred[object] = succeed(None)
        if process := self._home_of(conversation):
            if server := process.conversations.pop(conversation):
                server.revoke()
            if handle and process.link.running and process.link.current:
                released = process.link.current.release(handle)
            self._review(process)
        return released

    def _in_service(self) -> list[_Process[C]]:
        return [process for process in self._processes if not process.retired]

    def _home_of(self, conversation: str) -> _Process[C] | None:
        return next((p for p in self._processes if conversation in p.conversations), None)

    def _choose(self, task: Task, needs: Needs) -> _Process[C] | None:
        if not self.running:
            raise Disconnected("it was stopped")
        roomy = [p for p in self._in_service() if p.turns < self.sharing.most and p.suits(needs)]
        if home := next((process for process in roomy if process.holds(task)), None):
            return home
        others = [process for process in roomy if task.conversation not in process.seen]
        # The oldest first, so that the rest fall idle once the rush is over.
        calm = next((process for process in others if process.turns < self.sharing.preferred), None)
        return calm or self._start(needs) or min(others, key=lambda process: process.turns, default=None)

    def _make_room(self) -> bool:
        """Stop the process that has been idle longest. False if there will be no room until a turn ends."""
        if any(not process.link.running for process in self._processes):
            return True
        if idle := [process for process in self._processes if not process.turns]:
            self._stop(min(idle, key=lambda process: process.last_used))
        return bool(idle)

    async def _move_out(self, task: Task, former: _Process[C]) -> None:
        """Codex refuses to resume a conversation for as long as another process holds it."""
        with suppress(TimeoutError):
            await self.release(task.conversation, task.handle).addTimeout(HANDOVER_SECONDS, self._clock)
        while not former.link.running and former in self._processes:
            await self._changed.wait()

    def _start(self, needs: Needs) -> _Process[C] | None:
        if len(self._processes) >= self._settings.max_processes:
            return None
        process = _Process[C](needs)
        process.link = Link(
            self._clock, self._label, lambda: self._dial(needs), lambda channel: self._admit(process, channel)
        )
        self._processes.append(process)
        process.link.startService()
        return process

    async def _admit(self, process: _Process[C], channel: Channel) -> C:
        # Before any other listener, or a turn could be placed here as those before it fail.
        channel.closed.listen(lambda reason: self._on_closed(process, reason))
        client = await self._greet(channel)
        client.unfit.listen(lambda reason: self._retire(process, reason))
        self._has_started = True
        return client

    def _on_closed(self, process: _Process[C], reason: str) -> None:
        # One that ends before it is ever used is left to its link, which backs off.
        if process.seen:
            self._retire(process, reason)
            self._stop(process)

    def _retire(self, process: _Process[C], reason: str) -> None:
        if not process.retired:
            log.warn("{label} is being replaced: {reason}", label=self._label, reason=reason)
            process.retired = True
            self._review(process)

    def _review(self, process: _Process[C]) -> None:
        if not process.turns and process.link.running:
            spare = len(self._in_service()) > 1
            deserted = process.seen and not process.conversations
            if process.retired or deserted or (spare and process.link.problem):
                self._stop(process)
            elif process.seen or spare:
                process.cancel_idle_timer()
                process.idle_timer = self._clock.callLater(self._settings.idle_seconds, self._stop, process)
        self._keep_one_warm()
        self._announce_change()

    def _stop(self, process: _Process[C]) -> None:
        if process.link.running:
            process.retired = True
            process.cancel_idle_timer()
            for server in filter(None, list(process.conversations.values())):
                server.revoke()
            process.link.stopService().addCallback(lambda _: self._remove(process))
            self._keep_one_warm()

    def _remove(self, process: _Process[C]) -> None:
        self._processes.remove(process)
        self._announce_change()  # First, so that the room goes to a turn that waits for it.
        self._keep_one_warm()

    def _keep_one_warm(self) -> None:
        if self.running and all(process.needs != USUAL for process in self._in_service()):
            self._start(USUAL)

    def _announce_change(self) -> None:
        changed, self._changed = self._changed, Latch()
        changed.fire(None)
        # A free place goes to the account that has the fewest, however long another's line is.
        for account in sorted(self._lines, key=self._placed.__getitem__):
            if line := self._lines.pop(account, None):
                line.fire(None)

    async def _until_empty(self) -> None:
        while self._processes:
            await self._changed.wait()
