"""One HTTP POST as a channel: the request goes out, and what comes back is JSON or server-sent events."""

from collections.abc import Callable, Mapping
from typing import Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.python.failure import Failure
from twisted.web.http_headers import Headers

from xwbridge.wire.channel import MAX_MESSAGE_BYTES, Channel
from xwbridge.wire.framing import EventFramer
from xwbridge.wire.http import HttpClient, Response

_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
#: A stream holds updates as well as the result.
_MAX_STREAM_BYTES = 4 * MAX_MESSAGE_BYTES


class Post(Channel):
    """It carries one request, and closes when the response has been read."""

    def __init__(self, http: HttpClient, url: str, headers: Mapping[str, str], timeout: float) -> None:
        super().__init__()
        self._http, self._url, self._headers, self._timeout = http, url, {**_HEADERS, **headers}, timeout
        self._exchange: Deferred[Any] | None = None

    def send(self, message: bytes) -> None:
        if self._exchange is None:
            posting = self._http.request(
                "POST",
                self._url,
                self._headers,
                message,
                timeout=self._timeout,
                limit=_MAX_STREAM_BYTES,
                stream=self._read_head,
            )
            self._exchange = (
                Deferred.fromCoroutine(posting).addCallback(self._read_body).addErrback(self._fail)
            )

    def close(self) -> None:
        if self._exchange:
            self._exchange.cancel()
        self.closed.fire("it was dropped")

    def _read_head(self, status: int, head: Headers) -> Callable[[bytes], None] | None:
        content_type = head.getRawHeaders("content-type", [""])[0]
        if status != 200 or not content_type.lower().startswith("text/event-stream"):
            return None
        events = EventFramer(MAX_MESSAGE_BYTES)

        def read(data: bytes) -> None:
            for event in events.feed(data):
                if event != b"[DONE]":
                    self.receiver(event)

        return read

    def _read_body(self, response: Response) -> None:
        if response.status == 200 and response.body:
            self.receiver(response.body)
        self.closed.fire(
            "its reply held no answer" if response.status == 200 else f"it answered HTTP {response.status}"
        )

    def _fail(self, failure: Failure) -> None:
        self.closed.fire("it was dropped" if failure.check(CancelledError) else failure.getErrorMessage())
