"""One agent's key, and what happens to the calls that are made with it."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from attrs import field, frozen
from twisted.internet.defer import CancelledError, Deferred

from xwbridge.access.keys import Key
from xwbridge.access.scopes import Scopes
from xwbridge.agents.provider import Permission
from xwbridge.agents.tools import agents_owner
from xwbridge.agents.turn import Turn
from xwbridge.observe import audit
from xwbridge.tree.commands import Arguments, Command
from xwbridge.tree.errors import HtbpError, denied, invalid
from xwbridge.tree.oversight import OverseenKey
from xwbridge.wire import json
from xwbridge.wire.waiting import Latch

MAX_DELEGATED_AT_ONCE = 8
#: A person is shown all of what they approve.
MAX_CONFIRMED_BYTES = 1 << 20


@frozen(eq=False)
class AgentKey(OverseenKey):
    loan: "Loan" = field(kw_only=True)

    @property
    def account(self) -> str:
        """Or a caller could get another share with each session."""
        return self.loan.caller.account


class Shift:
    """The time for which an agent works on one task, and may call tools."""

    def __init__(self, turn: Turn, patience: float | None, asks: bool) -> None:
        self.turn, self.patience = turn, patience
        self.over: Latch[None] = Latch()
        self._asks = asks
        self._delegated: list[Turn] = []

    def end(self) -> None:
        self.over.fire(None)
        while self._delegated:
            self._delegated.pop().stop_as_unwanted()

    def require_room(self) -> None:
        """Raises `HtbpError` unless the agent may delegate one more task."""
        self._delegated = [turn for turn in self._delegated if turn.is_live]
        if self.over.fired:
            raise _off_duty()
        if len(self._delegated) >= MAX_DELEGATED_AT_ONCE:
            limit = f"An agent may have {MAX_DELEGATED_AT_ONCE} delegated tasks running at once"
            raise HtbpError("rate_limited", limit, retryable=True)

    def take_charge_of(self, turn: Turn) -> None:
        """It ends with this shift at the latest, and its questions go to the same person."""
        turn.superior = self.turn
        self._delegated.append(turn)

    async def confirm(self, path: str, arguments: Arguments) -> None:
        if not self._asks:
            return
        text = msgspec.json.format(json.encode(dict(sorted(arguments.items()))), indent=0)
        if len(text) > MAX_CONFIRMED_BYTES:
            raise invalid(f"A call that needs approval takes at most {MAX_CONFIRMED_BYTES >> 20} MiB")
        call = f"{path} {text.decode()}"
        permission = Permission(kind="other", title="Call a tool", command=call, patience=self.patience)
        try:
            allowed = await self._while_on(self.turn.ask_person(self.turn.origin, permission))
        except CancelledError:
            raise _off_duty() from None
        audit.note(decision="allow" if allowed else "deny")
        if not allowed:
            raise denied("This call needs the user's approval, which was not given. It was not made")

    async def _while_on(self, question: Deferred[bool]) -> bool:
        def withdraw(_: None) -> None:
            question.cancel()

        self.over.listen(withdraw)
        try:
            return await question
        finally:
            self.over.ignore(withdraw)


class Loan:
    """A `ToolServer`."""

    def __init__(self, name: str, url: str, caller: Key, scopes: Scopes, session_key: int) -> None:
        self.name, self.url, self.caller = name, url, caller
        #: How many agents stand between this one and the client.
        self.depth: int = depth_under(caller)
        self.secret = f"tba_{secrets.token_urlsafe(24)}"
        # The id stays that of the client's key, so that the audit trail leads back to it.
        self.key = AgentKey(caller.id, agents_owner(session_key), scopes, clear=self._clear, loan=self)
        self.revoked: Latch[None] = Latch()
        self.was_reached: bool | None = False
        self._shift: Shift | None = None

    @property
    def shift(self) -> Shift:
        """Raises `permission_denied` between turns, when nobody would be there to ask or to cancel."""
        if self._shift is None or self._shift.over.fired or self.revoked.fired:
            raise _off_duty()
        return self._shift

    def revoke(self, _: None = None) -> None:
        self.revoked.fire(None)
        if self._shift:
            self._shift.end()

    @contextmanager
    def on(self, shift: Shift) -> Iterator[None]:
        self._shift = shift
        shift.turn.closers.append(shift.end)  # At once, however long the agent takes to stop.
        try:
            yield
        finally:
            shift.end()
            self._shift = None

    async def _clear(self, path: str, command: Command, arguments: Arguments) -> None:
        shift = self.shift
        audit.note(subject=shift.turn.session.id)
        if command.needs_confirming:
            await shift.confirm(path, arguments)


def depth_under(caller: Key) -> int:
    return caller.loan.depth + 1 if isinstance(caller, AgentKey) else 0


def _off_duty() -> HtbpError:
    return denied("This key calls tools only while its session's turn runs")
