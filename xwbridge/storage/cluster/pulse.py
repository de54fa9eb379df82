"""A replica's regular look at the database, which renews its lease and brings it the news."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection
from twisted.internet.defer import Deferred, TimeoutError

from xwbridge.storage.cluster.leases import Member, renew_txn
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.news import FRESH_SECONDS, Bulletin, News
from xwbridge.wire.waiting import Latch, spawn

BEAT_SECONDS = FRESH_SECONDS / 4
#: The pace while somebody waits for what a beat may bring.
EAGER_SECONDS = 0.005


class Pulse:
    """After each beat, `on_beat` hears the members, or None if the database failed."""

    def __init__(
        self,
        clock: Any,
        database: Database,
        news: News,
        me: str,
        on_beat: Callable[[Mapping[str, Member] | None], object],
    ) -> None:
        self._clock, self._database, self._news, self._me, self._on_beat = clock, database, news, me, on_beat
        self._members: Mapping[str, Member] = {}
        self._waiting: dict[Latch[None], Callable[[], bool]] = {}
        self._timer: Any = None
        self._beating: Deferred[None] | None = None
        self._hurried = self._failing = False

    def start(self) -> None:
        self._timer = self._clock.callLater(0, self._start_beat)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._beating:
            self._beating.cancel()

    def hurry(self) -> None:
        if self._timer and not self._hurried:
            self._timer.reset(0)
        self._hurried = True

    def when_fresh(self) -> Deferred[None]:
        return Deferred.fromCoroutine(self.when(lambda: self._news.fresh or self._failing))

    async def when_all_have(self, position: int) -> None:
        """A replica that lags for longer than this waits admits no request until it has caught up."""

        def all_have_it() -> bool:
            others = [member for member in self._members.values() if member.id != self._me]
            return self._reported >= position and all(member.position >= position for member in others)

        await self.when(all_have_it)

    @property
    def _reported(self) -> int:
        """Our position as of the last beat, so `_members` holds all who had joined by then."""
        return self._members[self._me].position if self._me in self._members else -1

    async def when(self, condition: Callable[[], bool]) -> None:
        """Beats fast until `condition` holds, but gives up after as long as news stays fresh."""
        if not condition():
            self._waiting[met := Latch[None]()] = condition
            self.hurry()
            try:
                with suppress(TimeoutError):
                    await met.wait().addTimeout(FRESH_SECONDS, self._clock)
            finally:
                del self._waiting[met]

    def _start_beat(self) -> None:
        self._timer, self._hurried = None, False
        self._beating = spawn(self._beat())

    async def _beat(self) -> None:
        began, news = self._clock.seconds(), self._news
        try:
            self._members, bulletin = await self._database.promptly(self._beat_txn, news.position)
        except StorageFailure:
            self._failing = True
        else:
            self._failing = False
            news.apply(bulletin)
            news.confirmed_at = began
        self._timer = self._clock.callLater(self._pause(), self._start_beat)
        for met, condition in list(self._waiting.items()):
            if condition():
                met.fire(None)
        self._on_beat(None if self._failing else self._members)

    def _pause(self) -> float:
        if self._failing or self._me not in self._members:
            return BEAT_SECONDS
        if self._hurried or self._reported != self._news.position:
            return 0
        return BEAT_SECONDS if all(met() for met in self._waiting.values()) else EAGER_SECONDS

    def _beat_txn(self, connection: Connection, position: int) -> tuple[dict[str, Member], Bulletin]:
        return renew_txn(connection, self._me, position), self._news.since_txn(connection, position)
