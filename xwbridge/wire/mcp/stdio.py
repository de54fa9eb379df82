"""An MCP server that runs as a child process."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError

from xwbridge.wire.channel import Channel
from xwbridge.wire.jsonrpc import Peer
from xwbridge.wire.link import Link
from xwbridge.wire.mcp.client import Client
from xwbridge.wire.pending import NoAnswer

T = TypeVar("T")


class StdioClient(Client):
    def __init__(self, clock: Any, channel: Channel, tools_changed: Callable[[], object]) -> None:
        super().__init__(tools_changed)
        self._peer = Peer(clock, channel, self.requests, self.notifications)

    async def send(
        self, method: str, params: object, shape: type[T], timeout: float, routing: Mapping[str, str]
    ) -> T:
        answer = self._peer.call(method, params, shape, timeout)
        number = self._peer.last_id
        try:
            return await answer
        except (CancelledError, NoAnswer):
            if self.version:
                self._peer.notify("notifications/cancelled", {"requestId": number})
            raise

    async def notify(self, method: str, params: object) -> None:
        self._peer.notify(method, params)


def supervise(
    clock: Any, label: str, launch: Callable[[], Channel], tools_changed: Callable[[], object]
) -> Link[StdioClient]:
    """A service that keeps the server running. `tools_changed` is also called after each start."""
    probe = True

    async def greet(channel: Channel) -> StdioClient:
        nonlocal probe
        client = StdioClient(clock, channel, tools_changed)
        try:
            await client.negotiate(probe=probe)
        except Exception:
            probe = not probe  # Some legacy servers exit when anything but `initialize` comes first.
            raise
        tools_changed()
        return client

    return Link(clock, label, launch, greet)
