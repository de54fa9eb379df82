"""A session's updates: numbered, merged, stored, and only then shown.

No client ever sees an update that is not on disk. That is why a `seq` is never reused after a
crash, and why a watcher can go from live updates to stored ones and back without a seam.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from xwbridge.agents import history
from xwbridge.agents.events import Reasoning, Text
from xwbridge.agents.history import Update
from xwbridge.agents.journal import Journal, Write
from xwbridge.storage.database import Database
from xwbridge.storage.schema.sessions import updates
from xwbridge.wire import json
from xwbridge.wire.gather import until_beat

Words = type[Text] | type[Reasoning]


def origin_of(turn_id: str, **step: str) -> bytes:
    """How each update of a turn, or of one step in it, begins."""
    return json.encode({"turnId": turn_id, **step})[1:-1] + b","


class _Round:
    """One timer for many feeds, so that they also share one commit."""

    def __init__(self, clock: Any, pause: Callable[[], float]) -> None:
        self._clock, self._pause = clock, pause
        self._due: dict[Feed, None] = {}

    def join(self, feed: "Feed") -> None:
        if not self._due:
            self._clock.callLater(self._pause(), self._flush)
        self._due[feed] = None

    def _flush(self) -> None:
        due, self._due = self._due, {}
        for feed in due:
            feed.flush()


class Merger:
    """The times at which held text is released."""

    def __init__(self, clock: Any) -> None:
        self.on_the_beat = _Round(clock, lambda: until_beat(clock.seconds()))
        self.after_this_read = _Round(clock, lambda: 0)


class Feed:
    def __init__(self, key: int, last_seq: int, database: Database, journal: Journal, merger: Merger) -> None:
        #: The latest update that has a number, and the latest that is on disk.
        self.last_seq = self.stored_seq = last_seq
        self.watchers: dict[Callable[[list[Update]], None], None] = {}
        #: Hears why updates could not be stored.
        self.on_failure: Callable[[Failure], None] = lambda failure: None
        self._key, self._database, self._journal, self._merger = key, database, journal, merger
        self._unwritten: list[Update] = []
        self._held: list[str] = []
        self._held_origin = b""
        self._held_kind: Words = Text

    def hold(self, origin: bytes, kind: Words, text: str) -> None:
        """Add text that may be merged with what follows."""
        if not self._held or origin is not self._held_origin or kind is not self._held_kind:
            if self._held:
                self._release()
            self._held_origin, self._held_kind = origin, kind
            self._merger.on_the_beat.join(self)
        self._held.append(text)

    def hurry(self) -> None:
        """Merge the held text only with what has arrived along with it."""
        self._merger.after_this_read.join(self)

    def add(self, origin: bytes, body: Struct) -> Update:
        """Add an update after any held text. It goes out with the next `flush` or `commit`."""
        if self._held:
            self._release()
        self.last_seq = seq = self.last_seq + 1
        update = seq, b'%b"seq":%d,%b' % (origin, seq, json.encode(body)[1:])
        self._unwritten.append(update)
        return update

    def flush(self) -> None:
        """`commit`, with nobody waiting."""
        if self._held or self._unwritten:
            self._write([], None)

    def commit(self, *with_them: Write) -> Deferred[None]:
        """Store what has been added, in one transaction with these rows, and then show it."""
        shown: Deferred[None] = Deferred()
        self._write(list(with_them), shown)
        return shown

    def stored_after(self, seq: int) -> Deferred[list[Update]]:
        return self._database.read(history.updates_after, self._key, seq)

    def _release(self) -> None:
        text, self._held = "".join(self._held), []
        self.add(self._held_origin, self._held_kind(text))

    def _write(self, writes: list[Write], waiter: Deferred[None] | None) -> None:
        if self._held:
            self._release()
        batch, self._unwritten = self._unwritten, []
        for seq, body in batch:
            writes.append((updates, (self._key, seq, body)))
        self._journal.write(writes, partial(self._on_written, batch, waiter))

    def _on_written(
        self, batch: list[Update], waiter: Deferred[None] | None, failure: Failure | None
    ) -> None:
        if batch and not failure:
            self.stored_seq = batch[-1][0]
            for watcher in tuple(self.watchers):
                watcher(batch)
        if waiter:
            waiter.callback(failure)
        elif failure:
            self.on_failure(failure)
