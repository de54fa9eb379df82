"""Outgoing HTTP: pooled, with a deadline and a size cap, and with no redirects or cookies."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import treq.client
from attrs import frozen
from twisted.internet import error
from twisted.internet.defer import CancelledError, Deferred, TimeoutError, succeed
from twisted.internet.protocol import Protocol
from twisted.python.failure import Failure
from twisted.web.client import (  # type: ignore[attr-defined]
    Agent,
    HTTPConnectionPool,
    RequestNotSent,
    ResponseDone,
)
from twisted.web.http import PotentialDataLoss
from twisted.web.http_headers import Headers
from twisted.web.iweb import IBodyProducer
from zope.interface import implementer

from xwbridge import __version__
from xwbridge.wire.addresses import url_problem
from xwbridge.wire.channel import MAX_MESSAGE_BYTES, Disconnected
from xwbridge.wire.dialling import (
    BAD_CERTIFICATE,
    AddressRefused,
    Endpoints,
    is_bad_certificate,
    why_unreachable,
)
from xwbridge.wire.framing import TooLong

Stream = Callable[[int, Headers], Callable[[bytes], object] | None]

IDLE_CONNECTIONS_PER_HOST = 64
# Firewalls refuse a request that names no client, and one that names no encoding accepts them all.
_USUAL_HEADERS = {"User-Agent": f"xwbridge/{__version__}", "Accept-Encoding": "identity"}


class NotSent(Disconnected):
    """The request certainly never reached the server. Any other `Disconnected` leaves that open."""


class Forbidden(NotSent):
    """The address policy refused the URL, or the address that its host resolved to."""


@frozen
class Response:
    status: int
    headers: Headers
    body: bytes


def header(headers: Headers, name: str) -> str:
    """All its values, or "". Twisted's own decoding raises for bytes that are not UTF-8."""
    return b", ".join(headers.getRawHeaders(name.encode(), ())).decode("latin-1")


class HttpClient:
    """Never reaches a link-local address, and with `public_only` nothing but public HTTPS."""

    def __init__(self, reactor: Any, *, public_only: bool = False) -> None:
        self._reactor, self._public_only = reactor, public_only
        self._pool = HTTPConnectionPool(reactor)
        self._pool.maxPersistentPerHost = IDLE_CONNECTIONS_PER_HOST
        # Twisted would resend a GET or DELETE that got no answer, though it may have run.
        self._pool.retryAutomatically = False
        self._agent = Agent.usingEndpointFactory(reactor, Endpoints(reactor, public_only), self._pool)

    def check(self, url: str) -> None:
        """Raises `Forbidden`. Where the host resolves to is checked at each connect instead."""
        if problem := _url_problem(url, self._public_only):
            raise Forbidden(problem)

    async def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | IBodyProducer | None = None,
        *,
        timeout: float,
        limit: int = MAX_MESSAGE_BYTES,
        stream: Stream | None = None,
    ) -> Response:
        """Raises `Disconnected` or `TooLong`. Cancelling drops the connection.

        `stream` sees the head of the response. If it returns a function, the body goes there;
        and if that returns a Deferred, it gets no more, and the response does not end, until that fires.
        """
        self.check(url)
        sent = Headers({name: [value] for name, value in {**_USUAL_HEADERS, **headers}.items()})
        producer = _Bytes(body) if isinstance(body, bytes) else body
        exchange = self._agent.request(method.encode(), url.encode(), sent, producer)
        return await self._receive(exchange, timeout, limit, stream)

    async def submit(self, method: str, url: str, *, timeout: float, limit: int, **options: Any) -> Response:
        """`request` with treq's `headers`, `data`, `json` and `auth`, for where speed does not matter."""
        self.check(url)
        client = treq.client.HTTPClient(self._agent)  # A new one each time: it keeps cookies.
        exchange = client.request(method, url, allow_redirects=False, unbuffered=True, **options)
        return await self._receive(exchange, timeout, limit, None)

    async def _receive(
        self, exchange: Deferred[Any], timeout: float, limit: int, stream: Stream | None
    ) -> Response:
        chunks: list[bytes] = []

        def read(head: Any) -> Deferred[Response]:
            reader = _BodyReader((stream and stream(head.code, head.headers)) or chunks.append, limit)
            head.deliverBody(reader)
            return reader.done.addCallback(lambda _: Response(head.code, head.headers, b"".join(chunks)))

        try:
            return await exchange.addCallback(read).addErrback(_translate).addTimeout(timeout, self._reactor)
        except TimeoutError:
            raise Disconnected(f"it did not answer within {timeout:g} s") from None

    def close(self) -> Deferred[Any]:
        return self._pool.closeCachedConnections()  # type: ignore[no-any-return]


_url_problem = lru_cache(maxsize=256)(url_problem)


def _translate(failure: Failure) -> Failure:
    problem = failure.value
    causes = [failure, *getattr(problem, "reasons", ())]
    if any(cause.check(CancelledError, error.ConnectingCancelledError) for cause in causes):
        raise CancelledError
    if isinstance(problem, error.ConnectError | error.DNSLookupError):
        raise NotSent(why_unreachable(problem))
    if isinstance(problem, AddressRefused):
        raise Forbidden(str(problem))
    if isinstance(problem, RequestNotSent):
        raise NotSent("the connection was lost before the request was sent")
    if any(map(is_bad_certificate, causes)):
        raise NotSent(BAD_CERTIFICATE)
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
        #: While the sink is busy, the rest of the read that it was given a part of, and the body's end.
        self._held: list[bytes] | None = None
        self._end: Failure | None = None

    def dataReceived(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > self._limit:
            self._abandon(Failure(TooLong(self._limit)))
        elif self._held is not None:
            self._held.append(data)
        elif not self.done.called:
            self._give(data)

    def connectionLost(self, reason: Any = None) -> None:
        self._end = reason
        if self._held is None and not self.done.called:
            self.done.callback(None if reason.check(ResponseDone, PotentialDataLoss) else reason)

    def _give(self, data: bytes) -> None:
        try:
            if isinstance(pause := self._sink(data), Deferred):
                self._held = []
                self.transport.pauseProducing()
                pause.addCallbacks(self._go_on, self._abandon)
        except Exception:
            self._abandon(Failure())

    def _go_on(self, _: object) -> None:
        held, self._held = self._held, None
        if held and not self.done.called:
            self._give(b"".join(held))
        if self._end:
            self.connectionLost(self._end)
        elif self._held is None:
            self.transport.resumeProducing()

    def _abandon(self, failure: Failure) -> None:
        self.transport.stopProducing()
        if not self.done.called:
            self.done.errback(failure)
