"""Drops a connection whose other side has stopped reading."""

from typing import Any

from twisted.internet.interfaces import IDelayedCall, IReactorTime

from xwbridge.wire.channel import Channel
from xwbridge.wire.internals.sockets import unsent_bytes

STALL_SECONDS = 30


class SocketChannel(Channel):
    """A channel on a socket. Register it as the socket's push producer."""

    def __init__(self, clock: IReactorTime, transport: Any) -> None:
        super().__init__()
        self.transport = transport
        #: Subclasses add the size of each message, before they write it.
        self.written = 0
        self._clock = clock
        self._check: IDelayedCall | None = None

    def pauseProducing(self) -> None:
        if not self.congested and not self.closed.fired:
            self._check_later()
            self.closed.listen(self._stop_checking)
        super().pauseProducing()

    def resumeProducing(self) -> None:
        self._stop_checking()
        super().resumeProducing()

    def _taken(self) -> int:
        return self.written - unsent_bytes(self.transport)

    def _check_later(self) -> None:
        self._check = self._clock.callLater(STALL_SECONDS, self._drop_if_stalled, self._taken())

    def _drop_if_stalled(self, taken_before: int) -> None:
        # A large result on a slow link is congested for long, but it moves.
        if self._taken() > taken_before:
            self._check_later()
        else:
            self.transport.abortConnection()

    def _stop_checking(self, reason: str = "") -> None:
        if self._check and self._check.active():
            self._check.cancel()
