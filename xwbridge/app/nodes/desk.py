"""What an agent's commands do to a session that this replica owns."""

from contextlib import suppress
from typing import Any

from twisted.internet.defer import Deferred, TimeoutError

from xwbridge.agents.history import StoredTurn
from xwbridge.agents.records import Request
from xwbridge.agents.session import Session
from xwbridge.agents.sessions import Sessions
from xwbridge.agents.turn import Turn, turn_id
from xwbridge.agents.workspaces import Workspaces
from xwbridge.app.catalogue import may_use
from xwbridge.app.following import Follower, result_of
from xwbridge.app.nodes.shapes import MAX_WAIT_SECONDS, Cancel, Close, Get, Order, Run
from xwbridge.app.results import Fields, Results
from xwbridge.toolbox.loan import AgentKey, Shift
from xwbridge.tree.commands import Arguments, Call
from xwbridge.tree.errors import denied, invalid, not_found
from xwbridge.wire import json


class Desk:
    def __init__(
        self, clock: Any, sessions: Sessions, workspaces: Workspaces, follower: Follower, results: Results
    ) -> None:
        self._clock, self._sessions, self._workspaces = clock, sessions, workspaces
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
                return await self._report(session, turn, self._deadline(order, call), call)

    async def _run(self, provider_id: str, order: Run, call: Call) -> Fields:
        assert order.session_id
        if order.prompt.isspace():
            raise invalid("`prompt` is blank")
        deadline, loan = (
            self._deadline(order, call),
            call.key.loan if isinstance(call.key, AgentKey) else None,
        )
        if shift := loan.shift if loan else None:
            await self._ask_if_elsewhere(shift, provider_id, order)
        request = Request(
            words=order.prompt,
            provider=provider_id,
            model=(order.model or "").strip(),
            directory=order.working_directory or "",
            requires_directory=bool(order.working_directory),
            caller=loan.name if loan else call.key.id,
            account=call.key.account if loan else "",
            delegated=shift is not None,
        )
        with await self._sessions.order.place((call.key.owner, order.session_id)) as place:
            session = await self._sessions.open(place, order.session_id)
            if session.state.turns and not may_use(call.key, session.state.provider):
                raise denied("This key may not use that session's agent")
            if shift:
                shift.require_room()
            turn = self._sessions.submit(session, request, [])
        if shift:
            shift.take_charge_of(turn)
        return await self._report(session, turn, deadline, call)

    async def _ask_if_elsewhere(self, shift: Shift, provider_id: str, order: Run) -> None:
        """A delegate edits its workspace unasked, which the agent that sends it may do only in its own."""
        own, named = shift.turn.workspace, order.working_directory
        if named and not (own and await self._workspaces.contains(own.directory, [named])):
            await shift.confirm(f"agents/{provider_id}/run", json.decode(json.encode(order), Arguments))

    def _deadline(self, order: Run | Get, call: Call) -> float:
        """When to answer at the latest. An agent must hear from us before it gives up."""
        seconds = MAX_WAIT_SECONDS if order.wait_seconds is None else order.wait_seconds
        if isinstance(call.key, AgentKey) and (patience := call.key.loan.shift.patience):
            seconds = min(seconds, patience)
        return float(self._clock.seconds() + seconds)

    async def _report(self, session: Session, turn: Turn | StoredTurn, deadline: float, call: Call) -> Fields:
        if isinstance(turn, Turn):
            seconds = max(0, deadline - self._clock.seconds())
            with suppress(TimeoutError):
                await Deferred.fromCoroutine(_until_news(turn)).addTimeout(seconds, self._clock)
            if not turn.ended.fired:
                await session.save()  # What we answer must hold after a crash.
            if not turn.ended.fired:
                return _so_far(session, turn)
        fields = self._results.ended(session.key, turn.number, turn.request, result_of(turn), call.base_url)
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
