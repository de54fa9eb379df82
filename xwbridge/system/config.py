"""`system/config`."""

from collections.abc import Callable

from msgspec.structs import replace
from twisted.internet.defer import Deferred

from xwbridge.storage.database import Database
from xwbridge.storage.records import Records
from xwbridge.storage.schema.management import settings
from xwbridge.system.revisions import AtRevision, check_revision
from xwbridge.tree.commands import Call, NoArguments, command, schema_of
from xwbridge.tree.node import Handler
from xwbridge.tunables import Tunables
from xwbridge.wire.shapes import Shape

_ROW = "instance"
_STATUS = "{revision, appliedRevision, desired, effective, state}"


class _State(Shape, frozen=True):
    revision: int
    applied_revision: int
    desired: Tunables
    effective: Tunables


class Update(AtRevision, frozen=True):
    settings: Tunables


class Configuration(Handler):
    """The settings that change without a restart"""

    def __init__(self, database: Database) -> None:
        self._stored = Records(database, settings, _State, self._changed)
        self._state = self._stored.all.get(_ROW) or _State(1, 1, Tunables(), Tunables())
        self._watchers: list[Callable[[Tunables], object]] = []

    def current(self) -> Tunables:
        return self._state.effective

    def watch(self, watcher: Callable[[Tunables], object]) -> None:
        """For a part that cannot ask at each use. It hears the settings now, and whenever they change."""
        self._watchers.append(watcher)
        watcher(self.current())

    def adopt(self, wanted: Tunables) -> Deferred[None]:
        """Save and apply in one step."""
        return self._change(None, lambda old: _State(old.revision + 1, old.revision + 1, wanted, wanted))

    @command("admin", effect="read", returns="A JSON Schema")
    async def schema(self, arguments: NoArguments, call: Call) -> object:
        """Describe the settings, with their defaults and limits."""
        return schema_of(Tunables)

    @command("admin", effect="read", returns="The settings, with defaults filled in")
    async def validate(self, arguments: Tunables, call: Call) -> object:
        """Check settings, and save nothing."""
        return arguments

    @command("admin", effect="read", returns=_STATUS)
    async def get(self, arguments: NoArguments, call: Call) -> object:
        """Show the settings that are saved, and those in force."""
        return self._status()

    @command("admin", effect="read", returns=_STATUS)
    async def status(self, arguments: NoArguments, call: Call) -> object:
        """The same as `get`."""
        return self._status()

    @command("admin", effect="write", returns=_STATUS)
    async def update(self, arguments: Update, call: Call) -> object:
        """Save a new revision, without applying it. A setting that is left out returns to its default."""
        wanted = arguments.settings
        await self._change(arguments, lambda old: replace(old, revision=old.revision + 1, desired=wanted))
        return self._status()

    @command("admin", effect="write", returns=_STATUS)
    async def apply(self, arguments: AtRevision, call: Call) -> object:
        """Put the saved revision in force, on every replica."""
        await self._change(
            arguments, lambda old: _State(old.revision, old.revision, old.desired, old.desired)
        )
        return self._status()

    def _change(self, seen: AtRevision | None, make: Callable[[_State], _State]) -> Deferred[None]:
        def decide() -> dict[str, _State]:
            if seen:
                check_revision(seen.expected_revision, self._state.revision)
            return {_ROW: make(self._state)}

        return self._stored.change(decide)

    def _changed(self, id: str, old: _State | None, new: _State | None) -> None:
        before, self._state = self.current(), new or self._state
        if self.current() != before:
            for watcher in self._watchers:
                watcher(self.current())

    def _status(self) -> object:
        state = self._state
        return {
            "revision": state.revision,
            "appliedRevision": state.applied_revision,
            "desired": state.desired,
            "effective": state.effective,
            "state": "applied" if state.revision == state.applied_revision else "pending",
        }
