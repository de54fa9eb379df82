"""Sends a session's updates down one channel, each exactly once, at the pace of its reader."""

from xwbridge.agents.feed import Feed
from xwbridge.agents.history import Update
from xwbridge.wire.channel import Channel
from xwbridge.wire.waiting import Latch, spawn


class Watcher:
    """Use it as a context manager. A reader that falls behind costs no memory: it reads from storage.

    Each message is `opening` plus an update. Only updates that begin with `only` are sent.
    """

    def __init__(
        self, feed: Feed, channel: Channel, opening: bytes, after_seq: int, only: bytes = b""
    ) -> None:
        self._feed, self._channel, self._opening, self._only = feed, channel, opening, only
        self._seq = min(after_seq, feed.stored_seq)
        self._after = after_seq
        self._last: float = float("inf")
        self._catching_up: Latch[None] | None = None
        self._failure: Exception | None = None

    def __enter__(self) -> "Watcher":
        if self._channel.notifies:
            self._feed.watchers[self._on_stored] = None
            if self._seq < self._feed.stored_seq:
                self._fall_behind()
        return self

    def __exit__(self, *error: object) -> None:
        self._last = 0
        self._feed.watchers.pop(self._on_stored, None)

    def send(self, update: Update) -> None:
        self._channel.send(b"%b%b}" % (self._opening, update[1]))

    async def reach(self, seq: int) -> None:
        """Send nothing after `seq`, and return once everything up to it has been sent."""
        self._last = seq
        if self._catching_up:
            await self._catching_up.wait()
        if self._failure:
            raise self._failure

    def _on_stored(self, updates: list[Update]) -> None:
        if self._catching_up or self._failure:
            return
        if self._channel.congested:
            self._fall_behind()
        else:
            self._send_all(updates)

    def _send_all(self, updates: list[Update]) -> None:
        for update in updates:
            if self._seq < update[0]:
                self._seq = update[0]
                if self._after < update[0] <= self._last and update[1].startswith(self._only):
                    self.send(update)

    def _fall_behind(self) -> None:
        self._catching_up = Latch()
        spawn(self._catch_up(self._catching_up))

    async def _catch_up(self, done: Latch[None]) -> None:
        try:
            while self._seq < min(self._last, self._feed.stored_seq):
                await self._channel.when_writable()
                if self._channel.closed.fired or not (page := await self._feed.stored_after(self._seq)):
                    break
                self._send_all(page)
        except Exception as error:
            self._failure = error
        self._catching_up = None
        done.fire(None)
