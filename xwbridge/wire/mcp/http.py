"""One conversation over Streamable HTTP: a POST for each message, answered with JSON or with events."""

import itertools
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import UNSET
from twisted.internet.defer import CancelledError
from twisted.internet.task import deferLater

from xwbridge.wire import json, jsonrpc
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import Headers, HttpClient, NotSent, Response, Stream, header
from xwbridge.wire.mcp import headers, shapes
from xwbridge.wire.mcp.client import Client, Refused, Unusable
from xwbridge.wire.post import MEDIA, Post
from xwbridge.wire.waiting import spawn

T = TypeVar("T")

NOTICE_SECONDS = 10
#: How long a stream may stay open after its answer. One that ends sooner leaves a reusable connection.
LINGER_SECONDS = 2
#: The pause before a stream is resumed, unless the server names another; and the shortest that we accept.
RETRY_SECONDS, MIN_RETRY_SECONDS = 1, 0.1
#: Each answer to a server's own request costs us a POST.
MAX_REPLIES_PER_STREAM = 256

#: With status 400 or 404, these still speak of the request, and not of the session or the era.
_VERDICTS = (
    jsonrpc.INVALID_PARAMS,
    jsonrpc.METHOD_NOT_FOUND,
    jsonrpc.INTERNAL_ERROR,
    shapes.MISSING_CAPABILITY,
)


class HttpConversation(Client):
    def __init__(
        self, clock: Any, http: HttpClient, url: str, limit: int, tools_changed: Callable[[], object]
    ) -> None:
        super().__init__(tools_changed)
        self.clock, self.http, self.url, self.limit = clock, http, url, limit
        #: The mount's own headers, its credential among them.
        self.credentials: Mapping[str, str] = {}
        self.session_id = ""
        self._ids = itertools.count()

    async def send(
        self, method: str, params: object, shape: type[T], timeout: float, routing: Mapping[str, str]
    ) -> T:
        exchange = _Exchange(self, routing, timeout, opens_session=method == "initialize")
        peer = _QuietPeer(self.clock, exchange, self.requests, self.notifications)
        peer.last_id = next(self._ids)
        try:
            return await peer.call(method, params, shape, None)
        except CancelledError:
            exchange.close()
            self._withdraw(peer.last_id)
            raise
        except Disconnected as unanswered:
            problem = exchange.problem or unanswered
            if not isinstance(problem, NotSent | Refused):
                self._withdraw(peer.last_id)
            raise problem from None
        finally:
            exchange.linger()

    async def notify(self, method: str, params: object) -> None:
        await self.request("POST", jsonrpc.notification(method, params), {}, NOTICE_SECONDS)

    def sent_headers(self, extra: Mapping[str, str]) -> dict[str, str]:
        sent = {**self.credentials, **MEDIA, **extra}
        if self.version:
            sent[headers.VERSION] = self.version
        if self.session_id:
            sent[headers.SESSION] = self.session_id
        return sent

    def request(
        self,
        verb: str,
        body: bytes | None,
        extra: Mapping[str, str],
        timeout: float,
        stream: Stream | None = None,
    ) -> Awaitable[Response]:
        sent = self.sent_headers(extra)
        return self.http.request(verb, self.url, sent, body, timeout=timeout, limit=self.limit, stream=stream)

    async def tell(self, verb: str, body: bytes | None = None) -> None:
        """A request whose outcome changes nothing."""
        with suppress(Disconnected, TooLong):
            await self.request(verb, body, {}, NOTICE_SECONDS)

    def _withdraw(self, number: int) -> None:
        # To a modern server, the closed connection has already said so.
        if self.session_id and self.version:
            spawn(self.tell("POST", jsonrpc.notification("notifications/cancelled", {"requestId": number})))


class _QuietPeer(jsonrpc.Peer):
    def unreadable(self, message: bytes, request_id: jsonrpc.RequestId, error: jsonrpc.RpcError) -> None:
        """Not logged: a web server's error page may repeat our credential."""


class _Exchange(Post):
    """A POST that also learns the session, answers the server's own requests, and resumes its stream."""

    def __init__(
        self, conversation: HttpConversation, routing: Mapping[str, str], timeout: float, opens_session: bool
    ) -> None:
        sent = conversation.sent_headers(routing)
        super().__init__(conversation.http, conversation.url, sent, timeout, conversation.limit)
        self._conversation, self._opens_session = conversation, opens_session
        self._deadline = conversation.clock.seconds() + timeout
        self._wanted = True
        self._replies = 0

    def reply(self, message: bytes, error_code: int = 0) -> None:
        self._replies += 1
        if self._replies <= MAX_REPLIES_PER_STREAM:
            spawn(self._conversation.tell("POST", message))

    def linger(self) -> None:
        """Nobody waits for the answer any longer."""
        self._wanted = False
        if self._events and not self.closed.fired:
            timer = self._conversation.clock.callLater(LINGER_SECONDS, self.close)
            self.closed.listen(lambda _: timer.active() and timer.cancel())

    def _read_head(self, status: int, head: Headers) -> Callable[[bytes], None] | None:
        if status == 200 and self._opens_session:
            self._conversation.session_id = header(head, headers.SESSION)
        return super()._read_head(status, head)

    async def _finish(self, response: Response) -> str:
        if response.status != 200 and not self._is_verdict(response):
            raise Refused(response.status, header(response.headers, "WWW-Authenticate"))
        if self._events is None:
            self.receiver(response.body)
            self.problem = Unusable("its response is not an MCP answer") if self._wanted else None
        elif self._conversation.version in shapes.LEGACY:
            # The request has arrived, so no failure here may pass for one that is safe to repeat.
            with suppress(Disconnected):
                await self._resume()
        return "its stream ended before the answer"

    async def _resume(self) -> None:
        """A legacy server may end a stream early, and send the rest to a GET that names its last event."""
        clock, fields = self._conversation.clock, dict[bytes, bytes]()
        while self._wanted and self._events:
            fields |= self._events.fields
            last, retry = fields.get(b"id", b""), fields.get(b"retry", b"")[:9]
            pause = max(int(retry) / 1000, MIN_RETRY_SECONDS) if retry.isdigit() else RETRY_SECONDS
            if not re.fullmatch(rb"[ -~]+", last) or (left := self._deadline - clock.seconds() - pause) <= 0:
                return
            await deferLater(clock, pause)
            self._events = None
            await self._conversation.request(
                "GET", None, {"Last-Event-ID": last.decode()}, left, self._read_head
            )

    def _is_verdict(self, response: Response) -> bool:
        if response.status != 400 and (response.status != 404 or self._conversation.session_id):
            return False
        try:
            frame = json.decode(response.body, jsonrpc.Frame)
        except ValueError:
            return False
        code = getattr(frame.error, "code", None)
        negotiating = code == shapes.UNSUPPORTED_VERSION and not self._conversation.version
        return frame.id not in (None, UNSET) and (code in _VERDICTS or negotiating)
