"""A node in service: its record, its handler, and its commands under their public names."""

from collections.abc import Callable, Iterable
from typing import Any

from attrs import evolve
from twisted.internet.defer import CancelledError, Deferred, TimeoutError
from twisted.logger import Logger

from xwbridge.tree.commands import Command
from xwbridge.tree.errors import HtbpError, invalid, unavailable
from xwbridge.tree.node import Handler, Node, Virtualize
from xwbridge.tree.paths import is_segment
from xwbridge.wire.waiting import Latch, spawn

CACHE_SECONDS = 300
FETCH_SECONDS = 15
#: How long a fetch holds up callers who can do without it.
PATIENCE_SECONDS = 2
PATIENCE_AFTER_FAILURE_SECONDS = 0.25
#: How long listings leave an upstream alone after it failed. Its own help and calls always try.
BACK_OFF_SECONDS = 10
CLOSE_SECONDS = 10

_CHANGED = "The node was changed or stopped meanwhile"

log = Logger()


class Mount:
    def __init__(self, clock: Any, node: Node, handler: Handler) -> None:
        """Raises `invalid_argument` if fixed commands have names that cannot be served."""
        self.path, self.node, self.handler = node.path, node, handler
        #: Why the last fetch failed, if it did.
        self.failure: HtbpError | None = None
        self.closed = Latch[None]()
        #: How long fetched commands are used.
        self.cache_seconds: float = CACHE_SECONDS
        self._clock = clock
        self._changed: Callable[[Mount], None] = lambda _: None
        self._closing = False
        self._timer: Any = None
        self._patience: float = PATIENCE_SECONDS
        self._fetch: _Fetch | None = None
        fixed = handler.commands()
        #: Whether `commands` should be fetched before their next use.
        self.stale = fixed is None
        self._known = fixed is not None
        #: The latest known. It is replaced when they change, never edited.
        self.commands, self._unusable = _publish(fixed or (), node.virtualize)
        for problem in self._unusable.values():
            raise invalid(problem)

    def start(self, changed: Callable[["Mount"], None]) -> None:
        self._changed = changed
        self.handler.start(self._hear_of_change)

    def _hear_of_change(self) -> None:
        self._patience = PATIENCE_SECONDS  # It has restarted or been authorised, so it is worth waiting for.
        self.expire()

    def expire(self) -> None:
        if self._fetch:
            self._fetch.overtaken = True
        if not self.stale and not self.closed.fired:
            self.stale = True
            self._changed(self)

    def refresh(self) -> Deferred[None]:
        """Fetch, if nobody is doing so. Fires when that ends or has been waited for long enough."""
        return self._fetching().patience.wait()

    async def current(self, *, refresh: bool = False) -> dict[str, Command]:
        """Raises `HtbpError` if the upstream fails, unless older commands are known and will do."""
        if refresh and self.handler.commands() is None:
            self.expire()
        elif self._known:
            if self.stale:
                await self.refresh()
                if self._closing:  # Its successor may hide some of these, and the answer would be cached.
                    raise unavailable(_CHANGED, retryable=True)
            return self.commands
        await self._fetching().done.wait()
        if self.failure:
            raise HtbpError(self.failure.code, self.failure.message, retryable=self.failure.retryable)
        return self.commands

    async def command(self, name: str) -> Command:
        commands = self.commands if self._known and not self.stale else await self.current()
        if command := commands.get(name):
            return command
        if problem := self._unusable.get(name):
            raise invalid(problem)
        return self.handler.unlisted(name)

    async def close(self, retire: bool = False, removed: bool = False) -> None:
        self._changed, self._closing = lambda _: None, True
        if self._fetch:
            self._fetch.work.cancel()
        self._stop_timer()
        with log.failuresHandled("{path} did not close cleanly", path=self.path):
            await Deferred.fromCoroutine(self.handler.close()).addTimeout(CLOSE_SECONDS, self._clock)
        if retire:
            with log.failuresHandled("What {path} had stored was not removed", path=self.path):
                await self.handler.retire(removed)
        self.closed.fire(None)

    def _fetching(self) -> "_Fetch":
        if self._fetch:
            return self._fetch
        fetch = self._fetch = _Fetch(self._clock, self._patience)
        fetch.work = spawn(self._run_fetch(fetch))
        return fetch

    async def _run_fetch(self, fetch: "_Fetch") -> None:
        self._stop_timer()
        failure = None
        try:
            asking = Deferred.fromCoroutine(self.handler.fetch_commands())
            self._adopt(await asking.addTimeout(FETCH_SECONDS, self._clock))
        except HtbpError as error:
            failure = error
        except TimeoutError:
            failure = unavailable(
                f"The upstream did not list its tools within {FETCH_SECONDS} s", retryable=True
            )
        except CancelledError:
            failure = unavailable(_CHANGED, retryable=True)
        except Exception:
            log.failure("Listing the tools of {path} failed", path=self.path)
            failure = HtbpError(
                "internal", "Listing this node's tools failed; the bridge's log has the details"
            )
        if failure and not self.failure:
            log.warn("{path} cannot list its tools: {reason}", path=self.path, reason=failure.message)
        self.failure, self._fetch, self.stale = failure, None, fetch.overtaken
        self._patience = PATIENCE_AFTER_FAILURE_SECONDS if failure else PATIENCE_SECONDS
        self._timer = self._clock.callLater(BACK_OFF_SECONDS if failure else self.cache_seconds, self.expire)
        self._changed(self)
        fetch.done.fire(None)

    def _adopt(self, fetched: Iterable[Command]) -> None:
        commands, unusable = _publish(fetched, self.node.virtualize)
        for name in unusable.keys() - self._unusable.keys():
            log.warn("{path}: {problem}", path=self.path, problem=unusable[name])
        self.commands, self._unusable, self._known = commands, unusable, True

    def _stop_timer(self) -> None:
        if self._timer and self._timer.active():
            self._timer.cancel()


class _Fetch:
    work: Deferred[None]

    def __init__(self, clock: Any, patience: float) -> None:
        self.done, self.patience = Latch[None](), Latch[None]()
        #: Whether the upstream announced a change that this fetch may have missed.
        self.overtaken = False
        timer = clock.callLater(patience, self.patience.fire, None)
        self.patience.listen(lambda _: timer.active() and timer.cancel())
        self.done.listen(self.patience.fire)


def _publish(
    listed: Iterable[Command], rules: Virtualize | None
) -> tuple[dict[str, Command], dict[str, str]]:
    """The commands by public name, and for each name that cannot be served, why."""
    listed = list(listed)
    rules = rules.spelled_as([command.name for command in listed]) if rules else Virtualize()
    hidden, described = set(rules.hide or ()), rules.describe or {}
    commands: dict[str, Command] = {}
    unusable: dict[str, str] = {}
    for command in listed:
        if command.name in hidden:
            continue
        name = rules.public_name(command.name)
        if not is_segment(name):
            unusable[name] = f"{name!r} cannot be a tool's name; rename or hide it with `virtualize`"
        elif name in commands or name in unusable:
            commands.pop(name, None)
            unusable[name] = (
                f"Two tools are named {name!r} in lower case; rename or hide one with `virtualize`"
            )
        elif name == command.name and name not in described:
            commands[name] = command
        else:
            description = described.get(command.name, command.description)
            commands[name] = evolve(command, name=name, description=description)
    return commands, unusable
