"""Decides for each task whether its agent gets tools."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from attrs import frozen

from xwbridge.access.keys import Key
from xwbridge.access.scopes import Scopes
from xwbridge.agents.provider import Provider
from xwbridge.agents.tools import ToolOffer, ToolServer
from xwbridge.agents.turn import Turn
from xwbridge.config import AgentToolsSettings
from xwbridge.toolbox.loan import Loan, Shift, depth_under
from xwbridge.toolbox.loans import Loans
from xwbridge.toolbox.relayed import Relayed
from xwbridge.toolbox.rights import Rights


class Toolbox:
    """`url` gives the address of `/~mcp` for agents, and may raise `TaskFailed`."""

    def __init__(
        self, loans: Loans, rights: Rights, url: Callable[[], str], settings: AgentToolsSettings
    ) -> None:
        self._loans, self._rights, self._url, self._settings = loans, rights, url, settings

    def offer(self, turn: Turn, provider: Provider) -> ToolOffer | None:
        # An agent on another machine would send its key to that machine's loopback port.
        if not provider.takes_tools or not (provider.settings.is_local or self._settings.url):
            return None
        if turn.tool_server:
            return Relayed(turn.tool_server, self._loans.new_name)
        if turn.rejoining or (caller := self._loans.caller(turn.request.caller)) is None:
            return None
        delegates = provider.settings.delegate and depth_under(caller) < self._settings.max_depth
        if (scopes := self._rights.lent_by(caller, delegates=delegates)) is None:
            return None
        return _Offer(self._loans, self._url, turn, caller, scopes, provider.settings.approvals == "ask")


@frozen
class _Offer:
    loans: Loans
    url: Callable[[], str]
    turn: Turn
    caller: Key
    scopes: Scopes
    asks: bool

    def is_met_by(self, server: ToolServer) -> bool:
        return isinstance(server, Loan) and server.caller is self.caller

    def open(self) -> Loan:
        return self.loans.lend(self.url(), self.caller, self.scopes, self.turn.session.key)

    def in_use(self, server: ToolServer, patience: float | None) -> AbstractContextManager[None]:
        assert isinstance(server, Loan)
        return server.on(Shift(self.turn, patience, self.asks))
