"""The searchable tools, in path order and in shards, so that a change rebuilds only a few hundred."""

import math
import secrets
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from itertools import chain, groupby
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from attrs import frozen
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from xwbridge.access.keys import Key
from xwbridge.access.scopes import Scopes
from xwbridge.tree import permissions
from xwbridge.tree.commands import Command
from xwbridge.tree.feedback import Feedback
from xwbridge.tree.mount import Mount
from xwbridge.tree.registry import Registry
from xwbridge.tree.search.column import Column, Vocabulary
from xwbridge.wire.lock import Lock
from xwbridge.wire.waiting import Latch, spawn

SHARD_TOOLS = 512
#: Changes often come in bursts, so indexing waits this long for more, unless a search needs it sooner.
QUIET_SECONDS = 1
MAX_FEEDBACK_BYTES = 256
_NODES_AT_ONCE = 256

Tool = tuple[Mount, Command]


class Shard:
    """Tools in order of path and name. Bit `n` of a set stands for `tools[n]`."""

    def __init__(self, tools: list[Tool], feedback: Callable[[str], str]) -> None:
        self.tools = tools
        self.columns = {
            "name": Column(command.name for _, command in tools),
            "path": Column(mount.path for mount, _ in tools),
            "description": Column(command.description.lower() for _, command in tools),
            "feedback": Column(feedback(mount.path) for mount, _ in tools),
        }
        self._effects = {
            effect: _bits((command.effect or "unknown") == effect for _, command in tools)
            for effect in ("read", "write", "destructive", "unknown")
        }
        self.callable: WeakKeyDictionary[Scopes, int] = WeakKeyDictionary()

    def learn_rights(self, key: Key) -> None:
        by_node = groupby(self.tools, key=lambda tool: tool[0])
        rights = (permissions.may_call(key, mount, [tool[1] for tool in tools]) for mount, tools in by_node)
        self.callable[key.scopes] = _bits(chain.from_iterable(rights))

    def with_effects(self, effects: Iterable[str]) -> int:
        return sum(self._effects[effect] for effect in set(effects))

    def within(self, prefix: str) -> int:
        def between(low: str, high: str) -> int:
            start, stop = (bisect_left(self.tools, (path, ""), key=_order) for path in (low, high))
            return (1 << stop) - (1 << start)

        # The node itself, and what is under it: `0` is the character after `/`.
        return between(prefix, prefix + "\0") | between(prefix + "/", prefix + "0")


@frozen
class Snapshot:
    shards: tuple[Shard, ...]
    vocabulary: Vocabulary
    #: Differs whenever a search might give other hits, and after each start.
    revision: str


class Index:
    def __init__(self, clock: Any, registry: Registry, feedback: Feedback) -> None:
        self._clock, self._registry, self._feedback = clock, registry, feedback
        self._snapshot = Snapshot((), Vocabulary(()), "")
        #: For each node that holds tools, what they were indexed from.
        self._sources: dict[str, _Source] = {}
        self._outdated = set(registry.mounts)
        self._lock = Lock()
        self._timer = clock.callLater(QUIET_SECONDS, self._catch_up)
        registry.watch(self._note_change)

    async def snapshot(self, key: Key) -> Snapshot:
        """Holds every change made so far, and knows what `key` may call. Other work runs meanwhile."""
        if self._outdated or self._lock.locked:
            await self._catch_up().wait()
        snapshot = self._snapshot
        for shard in snapshot.shards:
            if key.scopes not in shard.callable:
                shard.learn_rights(key)
                await self._let_others_run()
        return snapshot

    def _note_change(self, path: str) -> None:
        self._outdated.add(path)
        if not self._timer.active():
            self._timer = self._clock.callLater(QUIET_SECONDS, self._catch_up)

    def _catch_up(self) -> Latch[None]:
        async def update() -> None:
            async with self._lock:
                await self._update()

        done = Latch[None]()
        spawn(update()).addCallback(done.fire)
        return done

    async def _update(self) -> None:
        outdated, self._outdated = self._outdated, set()
        changed, new = list[str](), list[Tool]()
        for count, path in enumerate(sorted(outdated), 1):
            if self._reread(path):
                changed.append(path)
                if source := self._sources.get(path):
                    new += [(source.mount, source.commands[name]) for name in sorted(source.commands)]
            if count % _NODES_AT_ONCE == 0:
                await self._let_others_run()
        if not changed:
            return
        shards = await self._merge(changed, new)
        self._snapshot = Snapshot(tuple(shards), Vocabulary(await self._words(shards)), secrets.token_hex(8))

    async def _words(self, shards: list[Shard]) -> set[str]:
        words: set[str] = set()
        for shard in shards:
            words.update(*(column.words for column in shard.columns.values()))
            await self._let_others_run()
        return words

    def _reread(self, path: str) -> bool:
        """Whether the node differs from what was indexed."""
        mount, old = self._registry.mounts.get(path), self._sources.pop(path, None)
        if mount and mount.handler.holds_tools and mount.commands:
            words = self._feedback.searchable(path).encode()[:MAX_FEEDBACK_BYTES].decode(errors="ignore")
            self._sources[path] = _Source(mount, mount.commands, words.lower())
        return self._sources.get(path) != old

    async def _merge(self, changed: list[str], new: list[Tool]) -> list[Shard]:
        """The shards, with all tools of the `changed` nodes replaced by `new`. Both are in order."""
        shards: list[Shard] = []
        loose: list[Tool] = []
        taken, gone = 0, set(changed)
        for shard in self._snapshot.shards:
            first, last = shard.tools[0][0].path, shard.tools[-1][0].path
            upto = bisect_right(new, _order(shard.tools[-1]), taken, key=_order)
            is_touched = upto > taken or bisect_right(changed, last) > bisect_left(changed, first)
            # A remnant joins its neighbour, or shards would grow ever more and smaller.
            if is_touched or 0 < len(loose) < SHARD_TOOLS // 4:
                kept = [tool for tool in shard.tools if tool[0].path not in gone]
                loose += sorted(kept + new[taken:upto], key=_order)
                taken = upto
            else:
                shards += [*await self._build(loose), shard]
                loose = []
        if taken < len(new) and not loose and shards:
            loose = list(shards.pop().tools)
        return shards + await self._build(loose + new[taken:])

    async def _build(self, tools: list[Tool]) -> list[Shard]:
        count, shards = math.ceil(len(tools) / SHARD_TOOLS), []
        for number in range(count):
            part = tools[len(tools) * number // count : len(tools) * (number + 1) // count]
            shards.append(Shard(part, lambda path: self._sources[path].feedback))
            await self._let_others_run()
        return shards

    def _let_others_run(self) -> Deferred[None]:
        return deferLater(self._clock, 0)


class _Source(NamedTuple):
    mount: Mount
    commands: dict[str, Command]
    feedback: str


def _order(tool: Tool) -> tuple[str, str]:
    return tool[0].path, tool[1].name


def _bits(flags: Iterable[bool]) -> int:
    return sum(1 << position for position, flag in enumerate(flags) if flag)
