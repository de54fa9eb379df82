"""Tools that the bridge in front of this one has lent. We only hand its server on to the agent."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from attrs import define, field, frozen

from xwbridge.agents.tools import ToolServer
from xwbridge.wire.tasks import ToolServerParams


@define
class _Server:
    #: Our own choice. A caller who could choose it could pick that of another session's server.
    name: str
    url: str
    secret: str = field(repr=False)
    was_reached: bool | None = None

    def revoke(self) -> None:
        """That is for the lender to do."""


@frozen
class Relayed:
    """A `ToolOffer`."""

    given: ToolServerParams
    new_name: Callable[[], str]

    def is_met_by(self, server: ToolServer) -> bool:
        return (server.url, server.secret) == (self.given.url, self.given.key)

    def open(self) -> ToolServer:
        return _Server(self.new_name(), self.given.url, self.given.key)

    def in_use(self, server: ToolServer, patience: float | None) -> AbstractContextManager[None]:
        return nullcontext()
