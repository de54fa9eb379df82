"""A two-way pipe of whole messages: what a WebSocket, a child process and an HTTP exchange share."""

from collections.abc import Callable, Iterable

from twisted.internet.defer import Deferred, succeed

from xwbridge.wire.waiting import Latch

MAX_MESSAGE_BYTES = 64 << 20
#: Of an upstream's HTTP response.
MAX_HEAD_BYTES = 256 << 10
#: A message up to this size costs no more than its connection does.
SMALL_MESSAGE_BYTES = 64 << 10
#: How long the other side may take to hang up, once we are done. TLS would wait for ever.
HANG_UP_SECONDS = 5


class Disconnected(Exception):
    """The other side is not there. The text says why, and names no address."""


def ignore(message: bytes) -> None:
    """The receiver of a channel that nobody speaks over. Going back to it frees the one before."""


class Channel:
    """Whoever speaks over the channel sets `receiver` and listens to `closed`."""

    #: False where only a request's answer can be sent.
    notifies = True

    def __init__(self) -> None:
        self.receiver: Callable[[bytes], object] = ignore
        self.closed: Latch[str] = Latch()
        self.congested = False
        self._drained: Latch[object] | None = None

    def send(self, message: bytes) -> None:
        """Never raises: a message to a closed channel is dropped."""
        raise NotImplementedError

    def send_parts(self, parts: Iterable[bytes], size: int) -> None:
        """One message of that size, in valid UTF-8. Each part is made as late as the transport allows."""
        self.send(b"".join(parts))

    def reply(self, message: bytes, error_code: int = 0) -> None:
        """Send the answer to a request. A transport that carries only one request ends here."""
        self.send(message)

    def close(self) -> None:
        """Start closing. `closed` fires with the reason, within a bounded time."""
        raise NotImplementedError

    def close_when(self, event: Latch[None]) -> None:
        """For the end of a key or a lease, which must not wait for the other side's goodbye."""

        def close(_: None) -> None:
            self.close()
            self.closed.fire("the connection was closed")

        event.listen(close)
        self.closed.listen(lambda _: event.ignore(close))

    def when_writable(self) -> Deferred[object]:
        """Fires once the other side has caught up, or is gone."""
        return self._drained.wait() if self._drained else succeed(None)

    # A transport calls these three on its registered push producer.

    def pauseProducing(self) -> None:
        if not self.congested and not self.closed.fired:
            self.congested, self._drained = True, Latch()
            self.closed.listen(self._drained.fire)

    def resumeProducing(self) -> None:
        drained, self._drained, self.congested = self._drained, None, False
        if drained:
            self.closed.ignore(drained.fire)
            drained.fire(None)

    def stopProducing(self) -> None:
        """The transport reports the lost connection itself."""
