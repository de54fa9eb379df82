"""One HTTP connection, from its arrival at the door until it closes or becomes a WebSocket."""

import math
from http import HTTPStatus
from typing import Any

from twisted.logger import Logger

from xwbridge.access.keys import Authority
from xwbridge.web.door import WAIT_SECONDS, Door, Visit
from xwbridge.wire.internals.http_server import LeanChannel
from xwbridge.wire.internals.sockets import switch_protocol, unsent_bytes, write_promptly

#: How long a refused client may go on sending, so that it reads our answer and not a reset.
LINGER_SECONDS = 2

_REFUSAL = "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s"
#: Not `Origin`: it has been checked, and Autobahn would apply a rule of its own.
_HANDSHAKE_HEADERS = {b"Host", b"Upgrade", b"Connection", b"Sec-Websocket-Key", b"Sec-Websocket-Version"}

log = Logger()


class Connection(LeanChannel):
    requests: list[Any]
    _held = b""
    _refused = False
    #: What the client had yet to read at its last deadline.
    _unread: float = math.inf

    def __init__(self, door: Door, keyring: Authority) -> None:
        super().__init__()
        self.door, self._keyring = door, keyring

    def connectionMade(self) -> None:
        write_promptly(self.transport)
        super().connectionMade()
        self.visit = Visit(self.transport, self._on_late)
        self.door.enter(self.visit)

    def connectionLost(self, reason: Any) -> None:  # type: ignore[override]
        self.door.leave(self.visit)
        self.visit.on_late = None  # Cycles would leave each connection to the garbage collector.
        super().connectionLost(reason)

    def dataReceived(self, data: bytes) -> None:
        """A replica that was only too busy to confirm its keys does that first, rather than refuse."""
        if self._held:
            self._held += data
        elif self._keyring.confirmed or self.requests:
            super().dataReceived(data)
        else:
            self._held = data
            self.transport.pauseProducing()
            self._keyring.confirm().addCallback(self._read_on)

    def _read_on(self, _: None) -> None:
        held, self._held = self._held, b""
        if self.transport.connected:
            self.transport.resumeProducing()
            super().dataReceived(held)

    def requestDone(self, request: Any) -> None:
        self._unread = math.inf
        self.door.wait(self.visit, has_shown_key=bool(self.visit.owner))
        super().requestDone(request)

    def refuse_head(self, status: int, reason: str) -> None:
        self.transport.write((_REFUSAL % (status, HTTPStatus(status).phrase, len(reason), reason)).encode())
        self.linger()

    def refuse_framing(self) -> None:
        self.requests[-1].refuse_broken_body()

    def linger(self) -> None:
        """Close soon, after a refusal."""
        self.stop_parsing()
        self._refused = True
        self.door.wait(self.visit, has_shown_key=False, seconds=LINGER_SECONDS)

    @property
    def held_bytes(self) -> int:
        arriving: int = self.requests[-1].unfinished_bytes if self.requests else 0
        return arriving + unsent_bytes(self.transport) if self.transport.connected else 0

    def shed(self, reason: str) -> None:
        if self.requests and self.requests[-1].unfinished_bytes:
            self.requests[-1].refuse_heavy_body(reason)
        else:
            log.warn("An answer was cut off: {reason}", reason=reason)
            self.transport.abortConnection()

    def become(self, socket: Any, headers: Any) -> None:
        """Make way for a WebSocket protocol, which keeps the seat and reads the handshake for itself."""
        door, visit = self.door, self.visit
        visit.on_late, socket.on_lost = None, lambda: door.leave(visit)
        self.requests.clear()
        switch_protocol(self.transport, socket)
        lines = [
            b"%b: %b" % (name, b",".join(values)) for name, values in headers if name in _HANDSHAKE_HEADERS
        ]
        socket.dataReceived(b"\r\n".join([b"GET / HTTP/1.1", *lines, b"", b""]))
        if early := self.take_unparsed():
            socket.dataReceived(early)

    def _on_late(self) -> None:
        unread = unsent_bytes(self.transport)
        if 0 < unread < self._unread:  # A long response on a slow link.
            self._unread = unread
            self.door.allow(self.visit)
        elif unread or self.transport.disconnecting:
            self.transport.abortConnection()
        elif self.requests and not self._refused:
            self.requests[-1].refuse_slow_body()
        elif self.head_is_partial:
            self.refuse_head(408, f"The head of the request did not arrive within {WAIT_SECONDS} s")
        else:
            self.loseConnection()
            self.door.allow(self.visit, LINGER_SECONDS)  # TLS would wait for the client's goodbye.
