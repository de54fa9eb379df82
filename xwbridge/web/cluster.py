"""The WebSockets that replicas open to each other. No key opens one."""

from typing import Any

from twisted.web.server import NOT_DONE_YET

from xwbridge.storage.cluster.replica import CHANNEL_PATH, Replica
from xwbridge.web.htbp import HtbpResource
from xwbridge.web.site import Refusal, Request
from xwbridge.wire.channel import Channel
from xwbridge.wire.websocket import Acceptor


class ChannelResource(HtbpResource):
    def __init__(self, reactor: Any, replica: Replica) -> None:
        super().__init__()
        self._replica, self._acceptor = replica, Acceptor(reactor)

    def needs_key(self, request: Request) -> bool:
        return False

    def render(self, request: Request) -> int:
        replica = self._replica
        caller = replica.identify(request.header(b"authorization").decode("latin-1").removeprefix("Bearer "))
        if caller is None:
            raise Refusal(401, "This path is for the instance's own replicas")
        wanted, _, kind = request.path.decode("latin-1").removeprefix(CHANNEL_PATH).partition("/")
        if wanted != replica.id or kind not in replica.acceptors:
            raise Refusal(404, "This is another replica, or it serves no such channel")
        lost = replica.when_lost(caller)

        def accept(channel: Channel) -> None:
            replica.acceptors[kind](channel)
            channel.close_when(lost)

        request.hand_over(self._acceptor.protocol(accept))
        return NOT_DONE_YET
