"""A session's updates: numbered, merged, stored, and only then shown.

No client ever sees an update that is not on disk. That is why a `seq` is never reused after a
crash, and why a watcher can go from live updates to stored ones and back without a seam.
"""

from collections.abc import Callable
from functools import partial

from msgspec import Struct
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from xwbridge.agents import history
from xwbridge.agents.events import Text, Words
from xwbridge.agents.history import Update
from xwbridge.agents.journal import Journal, Write
from xwbridge.storage.database import Database
from xwbridge.storage.schema.sessions import updates
from xwbridge.wire import json
from xwbridge.wire.beat import Beat

Listener = Callable[[Failure | None], object]


def origin_of(turn_id: str, **step: str) -> bytes:
    """How each update of a turn, or of one step in it, begins."""
    return json.encode({"turnId": turn_id, **step})[1:-1] + b","


class Feed:
    def __init__(self, key: int, last_seq: int, database: Database, journal: Journal, beat: Beat) -> None:
        #: The latest update that has a number, and the latest that is on disk.
        self.last_seq = self.stored_seq = last_seq
        self.watchers: dict[Callable[[list[Update]], None], None] = {}
        #: Hears why updates could not be stored.
        self.on_failure: Callable[[Failure], None] = lambda failure: None
        self._key, self._database, self._journal, self._beat = key, database, journal, beat
        self._unwritten: list[Update] = []
        self._held: list[str] = []
        self._held_origin = b""
        self._held_kind: Words = Text

    def hold(self, origin: bytes, kind: Words, text: str) -> None:
        """Add text that may be merged with what follows."""
        if not self._held or origin is not self._held_origin or kind is not self._held_kind:
            self._release()
            self._held_origin, self._held_kind = origin, kind
            self._beat.release(self.flush)
        self._held.append(text)

    def add(self, origin: bytes, body: Struct) -> Update:
        """Add an update after any held text. It goes out with the next `flush` or `commit`."""
        self._release()
        self.last_seq = seq = self.last_seq + 1
        update = seq, b'%b"seq":%d,%b' % (origin, seq, json.encode(body)[1:])
        self._unwritten.append(update)
        return update

    def flush(self) -> None:
        """`commit`, with nobody waiting."""
        if self._held or self._unwritten:
            self.write([], None)

    def commit(self, *with_them: Write) -> Deferred[None]:
        """Store what has been added, in one transaction with these rows, and then show it."""
        shown: Deferred[None] = Deferred()
        self.write(list(with_them), shown.callback)
        return shown

    def write(self, writes: list[Write], listener: Listener | None) -> None:
        """`commit` without the cost of a Deferred."""
        self._release()
        batch, self._unwritten = self._unwritten, []
        for seq, body in batch:
            writes.append((updates, (self._key, seq, body)))
        self._journal.write(writes, partial(self._on_written, batch, listener))

    def stored_after(self, seq: int) -> Deferred[list[Update]]:
        return self._database.read(history.updates_after, self._key, seq)

    def _release(self) -> None:
        if self._held:
            text, self._held = "".join(self._held), []
            self.add(self._held_origin, self._held_kind(text))

    def _on_written(self, batch: list[Update], listener: Listener | None, failure: Failure | None) -> None:
        if batch and not failure:
            self.stored_seq = batch[-1][0]
            for watcher in tuple(self.watchers):
                watcher(batch)
        if listener:
            listener(failure)
        elif failure:
            self.on_failure(failure)
