"""The tool tree as a provider hands it to its agent: an MCP server, with a key for one conversation."""

from contextlib import AbstractContextManager
from typing import Protocol

SERVER_PREFIX = "xwb"
#: How long the known ACP agents wait for a tool, and what of that we may spend.
CALL_SECONDS = 300
USUAL_PATIENCE_SECONDS = CALL_SECONDS - 20


def agents_owner(session_key: int) -> str:
    """The owner of what a session's agents make with their keys."""
    return f"session:{session_key:x}"


class ToolServer(Protocol):
    """One key. It belongs to one conversation in one process, and is never used in another."""

    #: Short, and unlike any other's, since some agents keep all their sessions' servers in one table.
    name: str
    url: str
    #: The bearer token. It goes over the agent's own protocol only.
    secret: str
    #: Whether the agent has connected. None where only another bridge can tell.
    was_reached: bool | None

    def revoke(self) -> None: ...


class ToolOffer(Protocol):
    """The tools that one task's caller has to give."""

    def is_met_by(self, server: ToolServer) -> bool: ...

    def open(self) -> ToolServer:
        """Raises `TaskFailed`."""

    def in_use(self, server: ToolServer, patience: float | None) -> AbstractContextManager[None]:
        """Calls are taken only within this. The agent gives up on one after `patience` seconds."""
