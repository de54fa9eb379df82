"""What an agent's commands do to a session that this replica owns."""

from contextlib import suppress
from typing import Any

from twisted.internet.defer import Deferred, TimeoutError

from xwbridge.agents.history import StoredTurn
from xwbridge.agents.records import Request, Result
from xwbridge.agents.session import INTERRUPTED, Session
from xwbridge.agents.sessions import Sessions
from xwbridge.agents.turn import Turn, turn_id
from xwbridge.app.catalogue import may_use
from xwbridge.app.following import Follower
from xwbridge.app.nodes.shapes import MAX_WAIT_SECONDS, Cancel, Close, Get, Order, Run
from xwbridge.app.results import Fields, Results
from xwbridge.toolbox.loan import AgentKey
from xwbridge.tree.commands import Call
from xwbridge.tree.errors import denied, invalid, not_found


class Desk:
    def __init__(self, clock: Any, sessions: Sessions, follower: Follower, results: Results) -> None:
        self._clock, self._sessions = clock, sessions
        self._follower, self._results = follower, results

    async def take(self, provider_id: str, order: Order, call: Call) -> Fields:
        """Raises `HtbpError` or `Refused`."""
        if isinstance(order, Run):
            return await self._run(provider_id, order, call)
        session = await self._sessions.find(call.key.owner, order.session_id)
        if not (session and session.exists and session.state.provider == provider_id):
            raise not_found("This agent has no session with this `sessionId`")
        match order:
            case Cancel():
                return {"cancelled": session.cancel()}
            case Close():
                await session.close()
                return {"closed": True}
            case Get():
                if (turn := await self._follower.find(session, session.state.turns)) is None:
                    raise not_found("The session's latest task could not be stored")
                return await self._report(session, turn, order.wait_seconds, call)

    async def _run(self, provider_id: str, order: Run, call: Call) -> Fields:
        assert order.session_id
        if order.prompt.isspace():
            raise invalid("`prompt` is blank")
        session = await self._sessions.open(call.key.owner, order.session_id, order.session_id)
        if session.state.turns and not may_use(call.key, session.state.provider):
            raise denied("This key may not use that session's agent")
        shift = call.key.loan.shift if isinstance(call.key, AgentKey) else None
        if shift:
            shift.require_room()
        request = Request(
            words=order.prompt,
            provider=provider_id,
            model=(order.model or "").strip(),
            directory=order.working_directory or "",
            requires_directory=bool(order.working_directory),
            caller=call.key.loan.name if isinstance(call.key, AgentKey) else call.key.id,
            delegated=shift is not None,
        )
        turn = self._sessions.submit(session, request, [])
        if shift:
            shift.take_charge_of(turn)
        seconds = MAX_WAIT_SECONDS if order.wait_seconds is None else order.wait_seconds
        return await self._report(session, turn, seconds, call)

    async def _report(self, session: Session, turn: Turn | StoredTurn, seconds: float, call: Call) -> Fields:
        if isinstance(call.key, AgentKey) and (patience := call.key.loan.shift.patience):
            seconds = min(seconds, patience)
        if isinstance(turn, Turn):
            with suppress(TimeoutError):
                await Deferred.fromCoroutine(_until_news(turn)).addTimeout(seconds, self._clock)
            if not turn.ended.fired:
                await session.save()  # What we answer must hold after a crash.
            if not turn.ended.fired:
                return _so_far(session, turn)
        result = turn.result or Result("interrupted", error=INTERRUPTED, code="INTERRUPTED")
        fields = self._results.ended(session.key, turn.number, turn.request, result, call.base_url)
        return {"sessionId": session.id} | fields


async def _until_news(turn: Turn) -> None:
    while not (turn.ended.fired or (turn.is_live and turn.questions)):
        await turn.when_news()


def _so_far(session: Session, turn: Turn) -> Fields:
    fields: Fields = {
        "sessionId": session.id,
        "turnId": turn_id(session.key, turn.number),
        "provider": turn.request.provider,
        "status": "running",
        "output": turn.text,
        "artifacts": [],
    }
    if turn.is_live and (questions := turn.questions):
        fields |= {"status": "waiting", "approval": questions[0].approval}
    return fields
