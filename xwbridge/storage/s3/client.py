"""Signed requests to S3: repeated when they fail in passing, and dropped when they stop moving."""

import re
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any
from urllib.parse import quote, urlencode

from attrs import field, frozen
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater
from twisted.logger import Logger
from twisted.web.iweb import IBodyProducer
from zope.interface import implementer

from xwbridge.storage.blobs import Blob, Sink
from xwbridge.storage.database import StorageFailure
from xwbridge.storage.workers import Workers
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import Forbidden, Headers, HttpClient, Response

MISSING_EXTRA = "S3 needs an extra package: pip install 'xwbridge[s3]'"
SILENT_SECONDS = 30
LONGEST_SECONDS = 12 * 3600
#: The wait before each repeat. The first is usually for an idle connection that S3 had closed.
#: The last outlasts the second within which some services take only one write to a key.
RETRY_SECONDS = (0, 0.3, 1)
MAX_ANSWER_BYTES = 8 << 20
#: Refusals that only ask for the request to be sent again.
_PASSING = (408, 429, "RequestTimeout", "ConditionalRequestConflict", "OperationAborted")

log = Logger()


class Refused(StorageFailure):
    """S3 answered with a 3xx or 4xx status, so it changed nothing."""

    def __init__(self, response: Response) -> None:
        self.status, self.code = response.status, _error_code(response)
        super().__init__(_summary(response))


@frozen
class Location:
    endpoint: str
    bucket: str
    region: str
    key_id: str = field(repr=False)
    secret: str = field(repr=False)

    def path(self, key: str) -> str:
        return quote(f"/{self.bucket}/{key}" if key else f"/{self.bucket}")


class S3Client:
    def __init__(self, clock: Any, workers: Workers, http: HttpClient) -> None:
        self.clock, self.workers, self._http = clock, workers, http
        self._signing: Any = None

    async def request(
        self,
        location: Location,
        method: str,
        key: str,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | Blob | None = None,
        receive: Callable[[int], Sink | None] | None = None,
    ) -> Response:
        """Raises `StorageFailure`. `receive` sees the status, and may return where the body is to go."""
        url = location.endpoint.rstrip("/") + location.path(key)
        url += f"?{urlencode(query, quote_via=quote)}" if query else ""
        sign = (self._signing or await self._load_signing()).sign
        delays = iter(RETRY_SECONDS)
        while True:
            signed = sign(method, url, headers or {}, location.region, location.key_id, location.secret)
            attempt = _Attempt(self.clock, receive)
            try:
                return _accepted(await attempt.run(self._http, method, url, signed, body))
            except Refused as refusal:
                passing = refusal.status in _PASSING or refusal.code in _PASSING
                if not passing or (delay := next(delays, None)) is None:
                    raise
            except (Disconnected, TooLong) as error:
                final = attempt.delivered or isinstance(error, Forbidden | TooLong)
                if final or (delay := next(delays, None)) is None:
                    log.warn("S3 failed: {error}", error=error)
                    raise StorageFailure(f"S3 failed: {error}") from None
            await deferLater(self.clock, delay)

    async def _load_signing(self) -> Any:
        try:
            self._signing = await self.workers.run(import_module, "xwbridge.storage.s3.signing")
        except ImportError:
            raise StorageFailure(MISSING_EXTRA) from None
        return self._signing


def header(response: Response, name: str) -> str:
    values = response.headers.get(name.lower().encode())
    return values[-1].decode(errors="replace") if values else ""


def _accepted(response: Response) -> Response:
    # A copy that fails after it began still has status 200.
    if response.status >= 500 or (response.status < 300 and _error_code(response)):
        raise Disconnected(_summary(response))
    if response.status >= 300:
        raise Refused(response)
    return response


def _error_code(response: Response) -> str:
    found = re.search(rb"<Error\b.*?<Code>(\w{1,64})</Code>", response.body[:1024], re.DOTALL)
    return found[1].decode() if found else ""


def _summary(response: Response) -> str:
    """The rest of the body is left out: it echoes the request, and with it the key's id."""
    return f"S3 answered HTTP {response.status} {_error_code(response)}".rstrip()


class _Attempt:
    """One exchange, with a deadline that every byte in either direction moves on."""

    def __init__(self, clock: Any, receive: Callable[[int], Sink | None] | None) -> None:
        #: Whether the caller has had part of the body, which rules out another attempt.
        self.delivered = False
        self._clock, self._receive = clock, receive
        self._pauses = 0

    async def run(
        self, http: HttpClient, method: str, url: str, headers: dict[str, str], body: bytes | Blob | None
    ) -> Response:
        self._timer = self._clock.callLater(SILENT_SECONDS, self._fell_silent)
        content = body if body is None or isinstance(body, bytes) else _Upload(body, self._moved)
        limit = 1 << 60 if self._receive else MAX_ANSWER_BYTES
        self._exchange = Deferred.fromCoroutine(
            http.request(
                method, url, headers, content, timeout=LONGEST_SECONDS, limit=limit, stream=self._route
            )
        )
        try:
            return await self._exchange
        except CancelledError:
            if self._timer.called:
                raise Disconnected(f"it was silent for {SILENT_SECONDS} s") from None
            raise
        finally:
            if self._timer.active():
                self._timer.cancel()

    def _route(self, status: int, headers: Headers) -> Sink | None:
        if not self._receive:
            return None
        if not (sink := self._receive(status)):
            return _refuse_after(status, headers)

        def deliver(chunk: bytes) -> Deferred[None] | None:
            self.delivered = True
            self._moved()
            if pause := sink(chunk):
                self._pauses += 1
                pause.addCallback(self._resumed)
            return pause

        return deliver

    def _resumed(self, _: None) -> None:
        self._pauses -= 1
        self._moved()

    def _moved(self) -> None:
        if self._timer.active():
            self._timer.reset(SILENT_SECONDS)

    def _fell_silent(self) -> None:
        if self._pauses:  # The wait is for our own client, which has a deadline of its own.
            self._timer = self._clock.callLater(SILENT_SECONDS, self._fell_silent)
        else:
            self._exchange.cancel()


def _refuse_after(status: int, headers: Headers) -> Sink:
    """For an unwanted answer to a download, whose size has no limit: its start is enough."""

    def refuse(start: bytes) -> None:
        _accepted(Response(status, headers, start))
        raise StorageFailure(f"S3 answered HTTP {status} to a request for a range")

    return refuse


@implementer(IBodyProducer)
class _Upload:
    def __init__(self, blob: Blob, moved: Callable[[], None]) -> None:
        self.length = blob.size
        self._blob, self._moved = blob, moved
        self._pause: Deferred[None] | None = None
        self._sending: Deferred[None] | None = None

    def startProducing(self, consumer: Any) -> Deferred[None]:
        def send(chunk: bytes) -> Deferred[None] | None:
            self._moved()
            consumer.write(chunk)
            return self._pause

        self._sending = Deferred.fromCoroutine(self._blob.stream(send, 0, self.length))
        return self._sending

    def pauseProducing(self) -> None:
        self._pause = self._pause or Deferred()

    def resumeProducing(self) -> None:
        pause, self._pause = self._pause, None
        if pause:
            pause.callback(None)

    def stopProducing(self) -> None:
        sending, self._sending = self._sending, None
        if sending:
            sending.cancel()
