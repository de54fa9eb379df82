"""Follows a turn for one request: streams its updates, and answers with its result or its question."""

from functools import partial
from urllib.parse import urlsplit

from twisted.internet.defer import Deferred

from xwbridge.agents import history
from xwbridge.agents.feed import origin_of
from xwbridge.agents.history import StoredTurn
from xwbridge.agents.records import Request, Result
from xwbridge.agents.session import INTERRUPTED, Session
from xwbridge.agents.turn import Turn, turn_id
from xwbridge.agents.watcher import Watcher
from xwbridge.app import chat, preamble
from xwbridge.app.peer import AppPeer
from xwbridge.app.results import Fields, Results
from xwbridge.storage.database import Database
from xwbridge.wire import json
from xwbridge.wire.channel import Channel
from xwbridge.wire.tasks import SessionParams


class Follower:
    def __init__(self, database: Database, results: Results) -> None:
        self._database, self._results = database, results

    async def find(self, session: Session, number: int) -> Turn | StoredTurn | None:
        for turn in session.queue:
            if turn.number == number:
                return turn
        stored = await self._database.read(history.latest_turns, session.key, number - 1, number, 1)
        return stored[0] if stored else None

    async def follow(
        self,
        peer: AppPeer,
        params: SessionParams,
        session: Session,
        turn: Turn | StoredTurn,
        after_seq: int,
        *,
        asks_in_chat: bool = False,
        whole_session: bool = False,
        shown: str = "",
    ) -> Fields:
        """Losing the connection ends only this. The turn goes on."""
        only = b"" if whole_session else origin_of(turn_id(session.key, turn.number))
        opening = _opening(params.session_id, params.thread_id or session.state.thread_id)
        with Watcher(session.feed, peer.channel, opening, after_seq, only) as watcher:
            for held in session.approvals.pending.values():
                if whole_session and held.update[0] <= min(after_seq, session.feed.stored_seq):
                    watcher.send(held.update)
            if isinstance(turn, Turn):
                while not turn.ended.fired:
                    if not (asks_in_chat and turn.is_live and turn.questions):
                        await _unless_closed(peer.channel, turn.when_news())
                    elif question := await chat.put(session, turn):
                        await watcher.reach(question.seq)
                        return self._results.waiting(session.key, turn.request, turn.result, question, shown)
            result = result_of(turn)
            await watcher.reach(
                result.last_seq if result.last_seq and not whole_session else session.feed.stored_seq
            )
        base_url = peer.base_url if whole_session else partial(_base_for_sender, peer, turn.request)
        return self._results.ended(session.key, turn.number, turn.request, result, base_url, shown)


def result_of(turn: Turn | StoredTurn) -> Result:
    """Of a turn that is over. One that was stored without a result was cut off."""
    return turn.result or Result("interrupted", error=INTERRUPTED, code="INTERRUPTED")


async def _unless_closed(channel: Channel, news: Deferred[None]) -> None:
    def give_up(reason: str) -> None:
        news.cancel()

    channel.closed.listen(give_up)
    try:
        await news
    finally:
        channel.closed.ignore(give_up)


def _base_for_sender(peer: AppPeer, request: Request) -> str:
    """The app skips a link to any host but the one that it dialled, which we cannot know for sure.

    The August build resolves a bare path against that host. The May build needs a whole URL.
    """
    base = peer.base_url()
    return urlsplit(base).path if preamble.is_from_august_build(request.preamble) else base


def _opening(session_id: str, thread_id: str) -> bytes:
    """The app drops an update unless both ids are those of its request."""
    ids = json.encode({"sessionId": session_id, "threadId": thread_id})
    return b'{"jsonrpc":"2.0","method":"session.update","params":%b,' % ids[:-1]
