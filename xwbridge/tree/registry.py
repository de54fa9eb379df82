"""Which nodes exist: those that are declared, those that are stored, and the parents they imply."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Raw
from msgspec.structs import replace
from twisted.application.service import Service
from twisted.internet.defer import Deferred, gatherResults
from twisted.logger import Logger

from xwbridge.access.keys import Key
from xwbridge.config import ConfigError
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.records import Records
from xwbridge.storage.schema import records
from xwbridge.tree import paths
from xwbridge.tree.commands import Command
from xwbridge.tree.errors import HtbpError, invalid, not_found, parse, unavailable
from xwbridge.tree.mount import CACHE_SECONDS, Mount
from xwbridge.tree.node import AUTOMATIC, DECLARED, AnyKind, Handler, Node
from xwbridge.tree.quota import Quota
from xwbridge.wire import json
from xwbridge.wire.shapes import timestamp
from xwbridge.wire.waiting import spawn

RETRY_SECONDS = 5

log = Logger()


class Directory(Handler):
    def unlisted(self, name: str) -> Command:
        raise not_found()


class _Broken(Handler):
    """Stands for a stored node that no longer opens, so that it can still be seen, mended or removed."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def commands(self) -> None:
        return None

    async def fetch_commands(self) -> Sequence[Command]:
        raise unavailable(f"This node's configuration no longer works: {self._reason}")


class Registry(Service):
    """Checks no permissions: clients write through `Registrar`. Declare nodes before it starts."""

    def __init__(
        self,
        clock: Any,
        database: Database,
        kinds: Iterable[AnyKind],
        open_for_device: Callable[[Node], Handler | None] = lambda node: None,
    ) -> None:
        """`open_for_device` gives the handler of a node that a device serves, and None for any other."""
        self.mounts: dict[str, Mount] = {}
        #: Those whose commands should be fetched before they are listed.
        self.stale: set[Mount] = set()
        self.quota = Quota()
        self._clock = clock
        self._cache_seconds: float = CACHE_SECONDS
        self._kinds = {kind.name: kind for kind in kinds}
        self._children: dict[str, set[str]] = {}
        self._watchers: list[Callable[[str], None]] = []
        self._open_for_device = open_for_device
        self._prepared: dict[str, Mount | None] = {}
        self._stored = Records(database, records.nodes, Node, self._stored_changed)
        for node in self._stored.all.values():
            self.quota.note(None, node)
            self._place(self._reopen(node))

    def cache_tools_for(self, seconds: float) -> None:
        """Lists that were fetched under a longer time are fetched again at their next use."""
        shorter, self._cache_seconds = seconds < self._cache_seconds, seconds
        for mount in list(self.mounts.values()):
            mount.cache_seconds = seconds
            if shorter and mount.handler.commands() is None:
                mount.expire()

    def declare(self, path: str, kind: str, description: str, handler: Handler, *, own: bool = False) -> None:
        """Add a node that no client can change. Only the daemon's `own` may be under a reserved root."""
        try:
            normal = paths.normalise(path)
            if not normal or (not own and normal.partition("/")[0] in paths.RESERVED_ROOTS):
                raise invalid("this path is reserved")
            if (old := self.mounts.get(normal)) and old.node.registered_by == DECLARED:
                raise invalid("this path is declared twice")
            config = (
                {"kind": kind, "module": normal.rpartition("/")[2]} if kind == "builtin" else {"kind": kind}
            )
            now, raw = timestamp(self._clock.seconds()), _raw(config)
            self._place(Mount(self._clock, Node(normal, kind, description, DECLARED, now, now, raw), handler))
        except HtbpError as error:
            raise ConfigError(f"The node {path!r}: {error.message}") from None

    def declare_builtin(self, module: str, handler: Handler) -> None:
        """Add `system/<module>`, described by the first line of its class's docstring."""
        description = (handler.__doc__ or module).partition("\n")[0]
        self.declare(f"system/{module}", "builtin", description, handler, own=True)

    def startService(self) -> None:
        super().startService()
        for mount in list(self.mounts.values()):
            self._start(mount)

    def stopService(self) -> Deferred[Any]:
        super().stopService()
        return gatherResults([spawn(mount.close()) for mount in self.mounts.values()])

    def children(self, path: str) -> list[Mount]:
        return [self.mounts[child] for child in sorted(self._children.get(path, ()))]

    def owner(self, path: str) -> Mount | None:
        """The node at this path, or else the nearest above it."""
        return next((self.mounts[above] for above in paths.lineage(path) if above in self.mounts), None)

    def watch(self, watcher: Callable[[str], None]) -> None:
        """`watcher` hears each path about which help, a listing or a search might now say something else."""
        self._watchers.append(watcher)

    def announce(self, path: str) -> None:
        for watcher in self._watchers:
            watcher(path)

    def open(self, node: Node, writer: Key | None = None) -> Mount:
        """A mount that is not in the tree yet. Raises `invalid_argument`, naming what is wrong."""
        if served := self._open_for_device(node):
            return Mount(self._clock, node, served)
        kind = self._kinds.get(node.kind)
        if kind is None:
            raise invalid(f"`kind` must be one of {', '.join(self._kinds)}")
        config = dict(node.config or {})
        if config and parse(config.pop("kind", b"null"), object, "config") != node.kind:
            raise invalid("`config.kind` must equal `kind`")
        typed = parse(json.encode(config), kind.config, "config")
        if writer and kind.admit:
            typed = kind.admit(node, typed, writer)
            node = replace(node, config=_raw({"kind": node.kind}) | _raw(typed))
        handler = kind.open(node, typed)
        if node.virtualize and not handler.holds_tools:
            raise invalid(f"`virtualize` applies to tools, which a {node.kind} node does not hold")
        return Mount(self._clock, node, handler)

    async def commit(self, decide: Callable[[], Mapping[str, Mount | None]]) -> None:
        """Store mounts from `open` and remove nodes, all at once. Nothing changes after `decide` has run."""
        replaced: list[Mount] = []

        def changes() -> dict[str, Node | None]:
            self._prepared = dict(decide())
            replaced[:] = (self.mounts[path] for path in self._prepared if path in self._stored.all)
            return {path: new.node if new else None for path, new in self._prepared.items()}

        await self._stored.change(changes)
        for old in replaced:
            await old.closed.wait()

    def _reopen(self, node: Node) -> Mount:
        try:
            return self.open(node)
        except HtbpError as error:
            log.warn("{path} cannot be served: {reason}", path=node.path, reason=error.message)
            return Mount(self._clock, node, _Broken(error.message))

    def _stored_changed(self, path: str, before: Node | None, node: Node | None) -> None:
        old, prepared = self.mounts.get(path), self._prepared.pop(path, None)
        self.quota.note(before, node)
        if node is None:
            self._vacate(path)
        else:
            self._place(prepared if prepared and prepared.node is node else self._reopen(node))
        if old:
            spawn(old.close(retire=True, removed=node is None or node.kind != old.node.kind))

    def _place(self, mount: Mount) -> None:
        path, above = mount.path, paths.parent(mount.path)
        if above and above not in self.mounts:
            self._place(self._automatic(above, mount.node.created_at))
        self.stale.discard(self.mounts.get(path))
        self.mounts[path] = mount
        self._children.setdefault(above, set()).add(path)
        self._note_change(mount)
        if self.running:
            self._start(mount)

    def _vacate(self, path: str) -> None:
        old, above = self.mounts[path], paths.parent(path)
        if path in self._children:
            self._place(self._automatic(path, old.node.created_at))
            return
        del self.mounts[path]
        self.stale.discard(old)
        self._children[above].remove(path)
        self.announce(path)
        if not self._children[above]:
            del self._children[above]
            if above and self.mounts[above].node.registered_by == AUTOMATIC:
                self._vacate(above)

    def _automatic(self, path: str, since: str) -> Mount:
        return Mount(self._clock, Node(path, "directory", "", AUTOMATIC, since, since), Directory())

    def _start(self, mount: Mount) -> None:
        mount.cache_seconds = self._cache_seconds
        mount.start(self._note_change)
        if (lifetime := mount.handler.lifetime) is not None:
            left = (
                datetime.fromisoformat(mount.node.created_at).timestamp() + lifetime - self._clock.seconds()
            )
            self._lapse_in(max(0, left), mount)

    def _lapse_in(self, seconds: float, mount: Mount) -> None:
        timer = self._clock.callLater(seconds, lambda: spawn(self._lapse(mount)))
        mount.closed.listen(lambda _: timer.active() and timer.cancel())

    async def _lapse(self, mount: Mount) -> None:
        """Every replica tries, and only the first finds the node."""
        try:
            await self._stored.change(
                lambda: {mount.path: None} if self.mounts.get(mount.path) is mount else {}
            )
        except StorageFailure:  # It has been logged.
            self._lapse_in(RETRY_SECONDS, mount)

    def _note_change(self, mount: Mount) -> None:
        (self.stale.add if mount.stale else self.stale.discard)(mount)
        self.announce(mount.path)


def _raw(config: object) -> dict[str, Raw]:
    return json.decode(json.encode(config), dict[str, Raw])
