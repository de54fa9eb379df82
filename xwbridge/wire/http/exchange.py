"""One request on one connection, up to the end of its response."""

from collections.abc import Callable
from typing import Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.error import ConnectionDone
from twisted.python.failure import Failure

from xwbridge.wire.channel import Disconnected
from xwbridge.wire.dialling import BAD_CERTIFICATE, NotSent, is_bad_certificate
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http.pool import Connection, Pool
from xwbridge.wire.http.response import Headers, Reader, Response
from xwbridge.wire.internals.sockets import unsent_bytes

Sink = Callable[[bytes], object]
Stream = Callable[[int, Headers], Sink | None]


class Exchange:
    """`done` fires with the response, by when the connection is back in the pool or dropped."""

    _sink: Sink | None = None
    _sink_is_busy = False
    #: Why no more will arrive. The sink first gets what has.
    _cut_off: Exception | None = None
    #: The producer of the request's body, while it is at work.
    _upload: Any = None

    def __init__(
        self, pool: Pool, connection: Connection, reader: Reader, limit: int, stream: Stream | None
    ) -> None:
        self.done: Deferred[Response] = Deferred(lambda _: self.fail(CancelledError()))
        self._pool, self._connection, self._transport = pool, connection, connection.transport
        self._reader, self._limit, self._stream = reader, limit, stream
        connection.on_data, connection.on_lost = self._on_data, self._on_lost

    def upload(self, producer: Any) -> None:
        """Send an `IBodyProducer`'s bytes, behind the head."""
        self._upload, self._unsent = producer, producer.length
        self._transport.registerProducer(producer, True)
        producer.startProducing(self).addBoth(self._on_uploaded)

    def write(self, data: bytes) -> None:
        self._unsent -= len(data)
        self._transport.write(data)

    def fail(self, error: BaseException | Failure) -> None:
        if not self.done.called:
            self._end(at_once=True)
            self.done.errback(error)

    def _on_uploaded(self, outcome: object) -> None:
        # A transport that is closing stops its producer before it says why.
        if self._upload and not (isinstance(outcome, Failure) and outcome.check(CancelledError)):
            self._upload = None
            self._transport.unregisterProducer()
            if self._unsent or isinstance(outcome, Failure):
                self.fail(Disconnected("the body of the request could not be read"))

    def _on_data(self, connection: Connection, data: bytes) -> None:
        try:
            self._reader.feed(data)
        except Disconnected as error:
            self.fail(error)
        else:
            self._advance()

    def _on_lost(self, connection: Connection, reason: Failure) -> None:
        self._reader.feed_end(is_orderly=bool(reason.check(ConnectionDone)))
        self._cut_off = (
            NotSent(BAD_CERTIFICATE)
            if is_bad_certificate(reason)
            else Disconnected("the connection was lost before the answer was complete")
        )
        self._advance()

    def _advance(self) -> None:
        reader = self._reader
        try:
            if reader.size > self._limit:
                raise TooLong(self._limit)
            if self._stream and reader.status:
                self._sink, self._stream = self._stream(reader.status, reader.headers), None
            if self._sink and not self._sink_is_busy and (data := reader.take_body()):
                self._wait_for(self._sink(data))
        except Exception:
            self.fail(Failure())
        if self.done.called or self._sink_is_busy:
            return
        if reader.is_whole:
            # After an early refusal, the server could take the rest of the body for another request.
            # Our reply to a closing TLS alert is unsent too, which keeps that connection out of the pool.
            self._end(at_once=bool(self._upload or unsent_bytes(self._transport)))
            self.done.callback(Response(reader.status, reader.headers, reader.take_body()))
        elif self._cut_off:
            self.fail(self._cut_off)

    def _wait_for(self, pause: object) -> None:
        if isinstance(pause, Deferred):
            self._sink_is_busy = True
            self._transport.pauseProducing()
            pause.addCallbacks(self._go_on, self.fail)

    def _go_on(self, _: object) -> None:
        self._sink_is_busy = False
        if not self.done.called:
            self._transport.resumeProducing()
            self._advance()

    def _end(self, *, at_once: bool) -> None:
        self._reader.close()
        upload, self._upload = self._upload, None
        if upload:
            self._transport.unregisterProducer()
            upload.stopProducing()
        if self._reader.is_reusable and not at_once:
            self._pool.keep(self._connection)
        else:
            self._connection.drop(at_once=at_once)
