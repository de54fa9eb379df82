"""The site. Origin, key and size are checked on a request's head, before any of its body is read."""

from collections.abc import Mapping
from email.utils import formatdate
from functools import cached_property, lru_cache, partial
from io import BytesIO
from ipaddress import ip_address
from typing import Any
from urllib.parse import parse_qs, unquote_to_bytes

from twisted.internet.address import UNIXAddress
from twisted.internet.protocol import ServerFactory
from twisted.web import http, resource
from twisted.web.http import NO_CONTENT

from xwbridge.access.keys import Authority, Key
from xwbridge.observe import audit, metrics
from xwbridge.tree.errors import STATUS
from xwbridge.web.connection import Connection
from xwbridge.web.door import MIN_BYTES_PER_SECOND, WAIT_SECONDS, Door, Full, make_room
from xwbridge.web.origins import Origins
from xwbridge.web.scales import Scales
from xwbridge.wire.channel import MAX_MESSAGE_BYTES, SMALL_MESSAGE_BYTES
from xwbridge.wire.internals.http_server import LeanRequest

JSON = b"application/json; charset=utf-8"
_SAFETY_HEADERS = {
    b"X-Content-Type-Options": (b"nosniff",),
    b"X-Frame-Options": (b"DENY",),
    b"Referrer-Policy": (b"no-referrer",),
    b"Content-Security-Policy": (b"default-src 'none'; frame-ancestors 'none'; sandbox",),
}
_OUTCOMES: dict[int, str] = {status: code for code, status in STATUS.items()}
_OUTCOMES |= {202: "queued", 401: "permission_denied"}


class Refusal(Exception):
    """A request that is answered with an HTTP error, in the form of the resource that it was for."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message


class Resource(resource.Resource):
    """A leaf of the site. `render` may raise `Refusal`."""

    isLeaf = True

    def needs_key(self, request: "Request") -> bool:
        return True

    def admit(self, request: "Request") -> None:
        """Look at the head, once origin and key have passed. Raise `Refusal` to spare reading the body.

        This is the place to set `request.max_body`, or `request.content` to a sink that streams it.
        A request that is given to `request.audit_as` here must be answered with `request.respond`.
        """

    def error_body(self, refusal: Refusal) -> bytes:
        """The JSON that a client of this resource expects for an error."""
        raise NotImplementedError


class Request(LeanRequest):
    site: "Site"
    channel: Any
    content: Any
    #: Set unless the resource needs no key.
    key: Key
    max_body = MAX_MESSAGE_BYTES
    #: How much of a large body is in memory while the rest arrives.
    unfinished_bytes = 0
    _received = 0
    _refusal: Refusal | None = None

    def gotLength(self, length: int | None) -> None:
        self.site = self.channel.factory
        self.path = self.uri.partition(b"?")[0]
        self.content = BytesIO()
        self.entry = audit.Entry(audit.new_id(), "http")
        self.resource = self.site.resource_at(self.path)
        try:
            self._admit()
            if length and length > self.max_body:
                raise self._too_large()
            if self.max_body:  # Or a stranger could hold a seat by never ending an empty body.
                self._take_seat()
        except Refusal as refusal:
            self._refusal = refusal
            if length != 0:
                self.refuse_body(refusal)

    def handleContentChunk(self, data: bytes) -> None:
        if self._refusal is None:
            self._received += len(data)
            self.site.door.credit(self.channel.visit, len(data))
            if self._received > self.max_body:
                self.refuse_body(self._too_large())
            else:
                self.content.write(data)
                if self._received > SMALL_MESSAGE_BYTES and isinstance(self.content, BytesIO):
                    self.unfinished_bytes = self._received
                    self.site.scales.note(self.channel, self.owner, len(data))

    def requestReceived(self, command: bytes, path: bytes, version: bytes) -> None:
        self.unfinished_bytes = 0
        serving = audit.current.set(self.entry)
        if self.entry.key_id and not self.entry.outcome:
            audit.begin(self.entry)
        try:
            if self._refusal:
                raise self._refusal
            if not self.max_body:
                self._take_seat()
            self.site.door.lift_deadline(self.channel.visit)
            # A body can be kept trickling for days, past the revocation of its key.
            if self._received and hasattr(self, "key") and self.site.keyring.when_changed(self.key).fired:
                self._authenticate()
            if self.method == b"OPTIONS":
                self._answer_preflight()
            elif isinstance(body := self.resource.render(self), bytes):
                self.respond(self.code, None, body)
        except Refusal as refusal:
            self.refuse(refusal)
        except Exception:
            self._log.failure("A request failed")
            self.refuse(Refusal(500, "Internal error; the bridge's log has the details"))
        finally:
            audit.current.reset(serving)

    def write(self, data: bytes) -> None:
        super().write(data)
        if len(data) > SMALL_MESSAGE_BYTES and self.channel:
            self.site.scales.note(self.channel, self.owner, len(data))

    def audit_as(self, action: str, target: str = "") -> None:
        """Have this request, which has a key, in the audit trail. With no action, one must be noted later."""
        entry = self.entry
        entry.action, entry.target, entry.key_id, entry.owner = action, target, self.key.id, self.key.owner

    @property
    def owner(self) -> str:
        """Requests that need no key share a nameless one."""
        return self.key.account if hasattr(self, "key") else ""

    @property
    def body(self) -> bytes:
        return self.content.getvalue()  # type: ignore[no-any-return]

    @property
    def segments(self) -> list[bytes]:
        """The path, split first and then unquoted, so an encoded slash stays inside its segment."""
        return [unquote_to_bytes(segment) for segment in self.path[1:].split(b"/")]

    @property
    def query(self) -> dict[str, list[str]]:
        return parse_qs(self.uri.partition(b"?")[2].decode("latin-1"), keep_blank_values=True)

    @property
    def gone(self) -> bool:
        """Whether it is too late to answer."""
        return bool(self.finished) or self.channel is None

    @cached_property
    def own_origin(self) -> str:
        """Scheme and host as the client sees them. Only a proxy on this machine may say otherwise."""
        scheme, host = b"https" if self.isSecure() else b"http", self.header(b"host")
        peer = self.getClientAddress()
        if isinstance(peer, UNIXAddress) or _is_loopback(peer.host):
            scheme = self.header(b"x-forwarded-proto").partition(b",")[0].strip() or scheme
            host = self.header(b"x-forwarded-host").partition(b",")[0].strip() or host
        return (scheme + b"://" + (host or b"localhost")).decode("latin-1")

    @property
    def base_url(self) -> str:
        """What links to this daemon start with."""
        return self.site.public_url or self.own_origin

    def begin(self, status: int, content_type: bytes | None) -> None:
        """Set the head of the response. The first `write` sends it."""
        self.setResponseCode(status)
        common = _common_headers(int(self.site.reactor.seconds()), content_type)
        self.add_default_headers(common | {b"X-Request-Id": (self.entry.request_id.encode(),)})

    def respond(self, status: int, content_type: bytes | None, body: bytes) -> None:
        """Send a whole response, unless the client has left."""
        audit.end(self.entry, "ok" if status == 200 else _outcome(status))
        if not self.gone:
            self.begin(status, content_type)
            if status != NO_CONTENT:
                self.responseHeaders.setRawHeaders(b"Content-Length", [b"%d" % len(body)])
            self.write(body)
            self.finish()

    def refuse(self, refusal: Refusal) -> None:
        self.respond(refusal.status, JSON, self.resource.error_body(refusal))

    def refuse_body(self, refusal: Refusal) -> None:
        """Refuse while the body is still arriving. That ends the connection."""
        if self.startedWriting:
            return
        self._refusal = refusal
        audit.begin(self.entry)
        audit.end(self.entry, _outcome(refusal.status))
        self.channel.linger()
        body = self.resource.error_body(refusal)
        self.begin(refusal.status, JSON)
        self.setHeader(b"Content-Length", b"%d" % len(body))
        self.setHeader(b"Connection", b"close")
        self.write(body)

    def refuse_slow_body(self) -> None:
        pace = f"{MIN_BYTES_PER_SECOND} bytes a second"
        self.refuse_body(Refusal(408, f"The body fell {WAIT_SECONDS} s behind a pace of {pace}"))

    def refuse_broken_body(self) -> None:
        self.refuse_body(Refusal(400, "The chunks of the body are not framed as HTTP/1.1 requires"))

    def refuse_heavy_body(self, reason: str) -> None:
        self.content, self.unfinished_bytes = BytesIO(), 0
        self.setHeader(b"Retry-After", b"1")
        self.refuse_body(Refusal(503, reason))

    def hand_over(self, protocol: Any) -> None:
        """Give the connection to a WebSocket protocol."""
        if b"websocket" not in self.header(b"upgrade").lower():
            self.setHeader(b"Upgrade", b"websocket")
            raise Refusal(426, "This path takes a WebSocket")
        protocol.on_bulk = partial(self.site.scales.note, protocol, self.owner)
        self.channel.become(protocol, self.requestHeaders.getAllRawHeaders())

    def _admit(self) -> None:
        if origin := self.header(b"origin"):
            if not self.site.origins.admit(origin.decode("latin-1"), self.own_origin):
                raise Refusal(403, "This origin is not allowed; see `allowed_origins`")
            self.setHeader(b"Access-Control-Allow-Origin", origin)
            self.setHeader(b"Vary", b"Origin")
            self.setHeader(b"Access-Control-Expose-Headers", b"X-Request-Id")
        if self.method == b"OPTIONS":
            self.max_body = 0
            return
        if self.resource.needs_key(self):
            self._authenticate()
        else:
            self.max_body = 0  # Strangers get to fill no memory, unless `admit` says otherwise.
        self.resource.admit(self)

    def _take_seat(self) -> None:
        try:
            self.site.door.seat(self.channel.visit, self.owner)
        except Full as full:
            self.setHeader(b"Retry-After", b"1")
            raise Refusal(503, str(full)) from None

    def _authenticate(self) -> None:
        if not self.site.keyring.confirmed:
            self.setHeader(b"Retry-After", b"1")
            raise Refusal(503, "This replica cannot reach its database to confirm the key; try again")
        scheme, _, secret = self.header(b"authorization").partition(b" ")
        key = self.site.keyring.authenticate(secret.strip()) if scheme.lower() == b"bearer" else None
        if key is None:
            metrics.unauthenticated.counts[()] += 1
            self.setHeader(b"WWW-Authenticate", b"Bearer")
            raise Refusal(401, "Send a valid key as `Authorization: Bearer <key>`")
        self.key = key

    def _answer_preflight(self) -> None:
        self.setHeader(b"Access-Control-Allow-Methods", b"GET, POST, PUT, DELETE, OPTIONS")
        asked = self.header(b"access-control-request-headers")
        self.setHeader(b"Access-Control-Allow-Headers", asked or b"Authorization, Content-Type")
        self.respond(NO_CONTENT, None, b"")

    def _too_large(self) -> Refusal:
        size = f"{self.max_body >> 20} MiB" if self.max_body >= 1 << 20 else f"{self.max_body} bytes"
        return Refusal(413, f"The body is over the limit of {size}")


class Site(ServerFactory):
    """`routes` maps exact paths, and prefixes that end in a slash, to resources.

    The sites of one daemon have one `door` and `scales`, so that an owner has one share.
    """

    noisy = False

    def __init__(
        self,
        reactor: Any,
        routes: Mapping[str, Resource],
        fallback: Resource,
        keyring: Authority,
        origins: Origins,
        public_url: str,
        door: Door | None = None,
        scales: Scales | None = None,
    ) -> None:
        self.reactor = reactor
        self.keyring, self.origins, self.public_url = keyring, origins, public_url.rstrip("/")
        self.door, self.scales = door or Door(reactor, make_room()), scales or Scales()
        self._fallback = fallback
        self._routes = {path.encode(): target for path, target in routes.items()}
        self._prefixes = tuple(path for path in self._routes if path.endswith(b"/") and path != b"/")

    def resource_at(self, path: bytes) -> Resource:
        if exact := self._routes.get(path):
            return exact
        if path.startswith(self._prefixes):
            return self._routes[max(filter(path.startswith, self._prefixes), key=len)]
        return self._fallback

    def buildProtocol(self, addr: object) -> Any:
        connection = Connection(self.door, self.keyring)
        connection.factory, connection.requestFactory = self, Request
        return connection

    def log(self, request: http.Request) -> None:
        """There is no access log: URLs hold signed tokens and OAuth codes."""


@lru_cache(maxsize=64)
def _common_headers(second: int, content_type: bytes | None) -> dict[bytes, tuple[bytes]]:
    typed = {b"Content-Type": (content_type,)} if content_type else {}
    return {b"Date": (formatdate(second, usegmt=True).encode(),)} | typed | _SAFETY_HEADERS


def _outcome(status: int) -> str:
    if outcome := _OUTCOMES.get(status):
        return outcome
    return "ok" if status < 400 else "invalid_argument" if status < 500 else "unavailable"


def _is_loopback(host: str) -> bool:
    return host == "127.0.0.1" or ip_address(host.removeprefix("::ffff:")).is_loopback
