"""Makes requests. twisted.web's `Agent` would cost as much as all the rest of a tool call."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from twisted.web.iweb import IBodyProducer

from xwbridge import __version__
from xwbridge.wire.addresses import url_problem
from xwbridge.wire.channel import MAX_MESSAGE_BYTES, Disconnected
from xwbridge.wire.deadlines import deadlines_of
from xwbridge.wire.dialling import Forbidden
from xwbridge.wire.http.exchange import Exchange, Stream
from xwbridge.wire.http.pool import Pool, Server
from xwbridge.wire.http.response import Reader, Response
from xwbridge.wire.shapes import HTTP_TOKEN

# Firewalls refuse a request that names no client, and one that names no encoding accepts them all.
_USUAL_HEADERS = {"User-Agent": f"xwbridge/{__version__}", "Accept-Encoding": "identity"}
_CONTROL = re.compile(r"[\0\r\n]")


class HttpClient:
    """Never reaches a link-local address, and with `public_only` nothing but public HTTPS."""

    def __init__(self, reactor: Any, *, public_only: bool = False) -> None:
        self._reactor, self._public_only = reactor, public_only
        self._pool, self._deadlines = Pool(reactor, public_only), deadlines_of(reactor)

    def check(self, url: str) -> None:
        """Raises `Forbidden`. Where the host resolves to is checked at each connect instead."""
        _locate(url, self._public_only)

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
        """Raises `Disconnected` or `TooLong`. Cancelling drops the connection, and nothing is sent twice.

        `stream` sees the head of the response. If it returns a function, the body goes there;
        and if that returns a Deferred, it gets no more, and the response does not end, until that fires.
        """

        def give_up() -> None:
            exchange.fail(Disconnected(f"it did not answer within {timeout:g} s"))

        server, host, target = _locate(url, self._public_only)
        head, left = _head(method, target, host, headers, body), timeout
        if not (connection := self._pool.take(server)):
            began = self._reactor.seconds()
            connection = await self._pool.dial(server, timeout)
            left -= self._reactor.seconds() - began
        exchange = Exchange(self._pool, connection, Reader(head_only=method == "HEAD"), limit, stream)
        connection.transport.write(head)
        if isinstance(body, bytes):
            connection.transport.write(body)
        elif body:
            exchange.upload(body)
        self._deadlines.allow(give_up, left)
        try:
            return await exchange.done
        finally:
            self._deadlines.pop(give_up, None)

    def close(self) -> None:
        """Hang up on the servers that no request is waiting for."""
        self._pool.close()


@lru_cache(maxsize=256)
def _locate(url: str, public_only: bool) -> tuple[Server, str, str]:
    """Whom to dial, the `Host`, and what to ask it for."""
    if problem := url_problem(url, public_only):
        raise Forbidden(problem)
    parts = urlsplit(url)
    usual_port = 443 if (tls := parts.scheme == "https") else 80
    target = (parts.path or "/") + (parts.query and f"?{parts.query}")
    server = Server(parts.hostname or "", parts.port or usual_port, tls)
    return server, parts.netloc.removesuffix(f":{usual_port}"), target


def _head(method: str, target: str, host: str, given: Mapping[str, str], body: Any) -> bytes:
    fields = {"Host": host, **_USUAL_HEADERS}
    for name, value in given.items():
        fields[_token(name)] = value if value.isprintable() else _CONTROL.sub(" ", value)
    # Where the request ends is for us alone to say.
    fields.pop("Transfer-Encoding", None)
    if body is not None or method in ("POST", "PUT") or "Content-Length" in fields:
        fields["Content-Length"] = str(len(body) if isinstance(body, bytes) else body.length if body else 0)
    lines = "\r\n".join(map(": ".join, fields.items()))
    return f"{_token(method).upper()} {target} HTTP/1.1\r\n{lines}\r\n\r\n".encode()


@lru_cache(maxsize=256)
def _token(name: str) -> str:
    if not HTTP_TOKEN.fullmatch(name):
        raise ValueError(f"{name!r} cannot name a method or header")
    return name.title()
