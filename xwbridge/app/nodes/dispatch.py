"""Carries out an agent's command on the replica that owns its session."""

from typing import get_args

from msgspec import Raw, Struct

from xwbridge.agents.ownership import Elsewhere
from xwbridge.agents.session import Refused
from xwbridge.agents.sessions import Sessions
from xwbridge.app.nodes.desk import Desk
from xwbridge.app.nodes.shapes import MAX_WAIT_SECONDS, Order
from xwbridge.app.visitor import Visitor
from xwbridge.observe import audit
from xwbridge.tree.commands import Call
from xwbridge.tree.errors import Code, HtbpError, NotDispatched, parse
from xwbridge.tree.oversight import OverseenKey
from xwbridge.tree.replicas import REACH_SECONDS, Replicas
from xwbridge.wire import json

_METHOD = "agent"
_MOVING = "the session is moving to another replica"
_ORDERS = {shape.__name__: shape for shape in get_args(Order)}
_REFUSALS: dict[str, Code] = {"RESTARTING": "unavailable", "SESSION_CLOSED": "conflict"}


class _Forwarded(Struct):
    """The first replica has authorised it, and has it in the audit trail."""

    provider_id: str
    shape: str
    order: Raw
    visitor: Visitor


class Dispatcher:
    def __init__(self, sessions: Sessions, desk: Desk, replicas: Replicas) -> None:
        self._sessions, self._desk, self._replicas = sessions, desk, replicas
        replicas.offer(_METHOD, _Forwarded, self._receive)

    async def send(self, provider_id: str, order: Order, call: Call) -> object:
        audit.note(subject=order.session_id or "")
        try:
            return await self._carry_out(provider_id, order, call)
        except Elsewhere as elsewhere:
            replica = elsewhere.replica
        if isinstance(call.key, OverseenKey):  # Its task must stay with the turn that can cancel it.
            raise NotDispatched(_MOVING)
        visitor = Visitor.of(call.key, call.base_url())
        sent = _Forwarded(provider_id, type(order).__name__, Raw(json.encode(order)), visitor)
        return await self._replicas.ask(replica, _METHOD, sent, MAX_WAIT_SECONDS + REACH_SECONDS)

    async def _receive(self, sent: _Forwarded) -> object:
        visitor = sent.visitor
        audit.current.set(
            audit.Entry(visitor.request_id, visitor.via, key_id=visitor.key_id, owner=visitor.owner)
        )
        call = Call(visitor.key(), lambda: visitor.base_url)
        try:
            return await self._carry_out(sent.provider_id, parse(sent.order, _ORDERS[sent.shape]), call)
        except Elsewhere:
            raise NotDispatched(_MOVING) from None

    async def _carry_out(self, provider_id: str, order: Order, call: Call) -> object:
        assert order.session_id
        try:
            async with self._sessions.owning(call.key.owner, order.session_id):
                return await self._desk.take(provider_id, order, call)
        except Refused as refusal:
            code = _REFUSALS.get(refusal.code, "rate_limited")
            raise HtbpError(code, str(refusal), retryable=True) from None
