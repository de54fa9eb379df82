"""Outgoing HTTP: pooled, with a deadline and a size cap, and with no redirects or cookies."""

from collections.abc import Callable, Mapping
from typing import Any

from attrs import frozen
from twisted.internet import error
from twisted.internet.defer import CancelledError, Deferred, TimeoutError, succeed
from twisted.internet.protocol import Protocol
from twisted.python.failure import Failure
from twisted.web.client import Agent, HTTPConnectionPool, ResponseDone
from twisted.web.http import PotentialDataLoss
from twisted.web.http_headers import Headers
from twisted.web.iweb import IBodyProducer
from zope.interface import implementer

from xwbridge.wire.channel import MAX_MESSAGE_BYTES, Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.websocket import CONNECT_SECONDS, why_unreachable

IDLE_CONNECTIONS_PER_HOST = 64


class NotSent(Disconnected):
    """The request certainly never reached the server. Any other `Disconnected` leaves that open."""


@frozen
class Response:
    status: int
    headers: Headers
    body: bytes


class HttpClient:
    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._pool = HTTPConnectionPool(reactor)
        self._pool.maxPersistentPerHost = IDLE_CONNECTIONS_PER_HOST
        self._agent = Agent(reactor, connectTimeout=CONNECT_SECONDS, pool=self._pool)

    async def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        *,
        timeout: float,
        limit: int = MAX_MESSAGE_BYTES,
        stream: Callable[[int, Headers], Callable[[bytes], object] | None] | None = None,
    ) -> Response:
        """Raises `Disconnected` or `TooLong`. Cancelling drops the connection.

        `stream` sees the head of the response. If it returns a function, the body goes there.
        """
        sent = Headers({name: [value] for name, value in headers.items()})
        chunks: list[bytes] = []

        def read(head: Any) -> Deferred[Response]:
            reader = _BodyReader((stream and stream(head.code, head.headers)) or chunks.append, limit)
            head.deliverBody(reader)
            return reader.done.addCallback(lambda _: Response(head.code, head.headers, b"".join(chunks)))

        producer = None if body is None else _Bytes(body)
        exchange = self._agent.request(method.encode(), url.encode(), sent, producer)
        try:
            return await exchange.addCallback(read).addErrback(_translate).addTimeout(timeout, self._reactor)
        except TimeoutError:
            raise Disconnected(f"it did not answer within {timeout:g} s") from None

    def close(self) -> Deferred[Any]:
        return self._pool.closeCachedConnections()  # type: ignore[no-any-return]


def _translate(failure: Failure) -> Failure:
    problem = failure.value
    causes = [failure, *getattr(problem, "reasons", ())]
    if any(cause.check(CancelledError, error.ConnectingCancelledError) for cause in causes):
        raise CancelledError
    if isinstance(problem, error.ConnectError | error.DNSLookupError):
        raise NotSent(why_unreachable(problem))
    if len(causes) > 1:
        raise Disconnected("the connection was lost before the answer was complete")
    return failure


@implementer(IBodyProducer)
class _Bytes:
    def __init__(self, body: bytes) -> None:
        self._body, self.length = body, len(body)

    def startProducing(self, consumer: Any) -> Deferred[None]:
        consumer.write(self._body)
        return succeed(None)

    def pauseProducing(self) -> None:
        """The body went out in one write, so there is nothing to hold back."""

    resumeProducing = stopProducing = pauseProducing


class _BodyReader(Protocol):
    transport: Any

    def __init__(self, sink: Callable[[bytes], object], limit: int) -> None:
        self.done: Deferred[None] = Deferred(lambda _: self._abandon(Failure(CancelledError())))
        self._sink, self._limit, self._received = sink, limit, 0

    def dataReceived(self, data: bytes) -> None:
        if self.done.called:
            return
        self._received += len(data)
        try:
            if self._received > self._limit:
                raise TooLong(self._limit)
            self._sink(data)
        except Exception:
            self._abandon(Failure())

    def connectionLost(self, reason: Any = None) -> None:
        if not self.done.called:
            self.done.callback(None) if reason.check(ResponseDone, PotentialDataLoss) else self.done.errback(
                reason
            )

    def _abandon(self, failure: Failure) -> None:
        self.transport.stopProducing()
        if not self.done.called:
            self.done.errback(failure)
