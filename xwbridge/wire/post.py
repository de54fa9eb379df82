"""One HTTP POST as a channel: the request goes out, and what comes back is JSON or server-sent events."""

from collections.abc import Callable, Mapping

from twisted.internet.defer import CancelledError, Deferred
from twisted.python.failure import Failure

from xwbridge.wire.channel import MAX_MESSAGE_BYTES, Channel, ignore
from xwbridge.wire.framing import EventFramer
from xwbridge.wire.http import Headers, HttpClient, Response, header

MEDIA = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
#: A stream holds updates as well as the result.
_MAX_STREAM_BYTES = 4 * MAX_MESSAGE_BYTES


class Post(Channel):
    """It carries one request, and closes when the response has been read."""

    def __init__(
        self,
        http: HttpClient,
        url: str,
        headers: Mapping[str, str],
        timeout: float,
        limit: int = _MAX_STREAM_BYTES,
    ) -> None:
        super().__init__()
        #: What ended the request early, if anything did.
        self.problem: BaseException | None = None
        self._http, self._url, self._headers = http, url, {**MEDIA, **headers}
        self._timeout, self._limit = timeout, limit
        self._posting: Deferred[None] | None = None
        self._events: EventFramer | None = None

    def send(self, message: bytes) -> None:
        if self._posting is None:
            self._posting = Deferred.fromCoroutine(self._post(message)).addErrback(self._fail)

    def close(self) -> None:
        if self._posting:
            self._posting.cancel()
        self.closed.fire("it was dropped")

    async def _post(self, message: bytes) -> None:
        response = await self._http.request(
            "POST",
            self._url,
            self._headers,
            message,
            timeout=self._timeout,
            limit=self._limit,
            stream=self._read_head,
        )
        self.closed.fire(await self._finish(response))
        self.receiver = ignore

    def _read_head(self, status: int, head: Headers) -> Callable[[bytes], None] | None:
        if status != 200 or not header(head, "Content-Type").lower().startswith("text/event-stream"):
            return None
        events = self._events = EventFramer(MAX_MESSAGE_BYTES)

        def read(data: bytes) -> None:
            for event in events.feed(data):
                if event != b"[DONE]":
                    self.receiver(event)

        return read

    async def _finish(self, response: Response) -> str:
        """Take the response, less any events. Returns what to tell whoever still has no answer."""
        if response.status != 200:
            return f"it answered HTTP {response.status}"
        if response.body:
            self.receiver(response.body)
        return "its reply held no answer"

    def _fail(self, failure: Failure) -> None:
        self.problem = failure.value
        self.closed.fire("it was dropped" if failure.check(CancelledError) else failure.getErrorMessage())
