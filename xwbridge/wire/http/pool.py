"""Connections to servers, which are kept between requests."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from twisted.internet.defer import Deferred
from twisted.internet.protocol import Factory, Protocol
from twisted.python.failure import Failure

from xwbridge.wire.channel import HANG_UP_SECONDS
from xwbridge.wire.deadlines import Deadlines, deadlines_of
from xwbridge.wire.dialling import GuardedReactor, NotSent, dial, endpoint_for
from xwbridge.wire.internals.sockets import write_promptly
from xwbridge.wire.internals.tls import end_like_tcp, read_like_tcp

#: Over all servers. With fewer than a burst needs, each of its calls would pay for a connection.
MAX_IDLE_CONNECTIONS = 512
IDLE_SECONDS = 240
KEPT_ENDPOINTS = 128


class Server(NamedTuple):
    host: str
    port: int
    tls: bool


class Connection(Protocol):
    """Whoever has it sets `on_data` and `on_lost`."""

    transport: Any
    on_data: Callable[["Connection", bytes], object]
    on_lost: Callable[["Connection", Failure], object]

    def __init__(self, clock: Any, server: Server) -> None:
        self.server, self._deadlines = server, deadlines_of(clock)
        self.on_data = self.on_lost = _ignore

    def connectionMade(self) -> None:
        self.transport.setTcpNoDelay(True)
        write_promptly(self.transport)
        if self.server.tls:
            read_like_tcp(self.transport)
            end_like_tcp(self.transport)

    def dataReceived(self, data: bytes) -> None:
        self.on_data(self, data)

    def connectionLost(self, reason: Any = None) -> None:
        self.connected = False
        self._deadlines.pop(self._abort, None)
        self.on_lost(self, reason)

    def drop(self, *, at_once: bool = False) -> None:
        self.on_data = self.on_lost = _ignore
        if not self.connected:  # TLS would raise.
            return
        if at_once:
            self._abort()
        else:
            self._deadlines.allow(self._abort, HANG_UP_SECONDS)
            self.transport.loseConnection()

    def _abort(self) -> None:
        self.transport.abortConnection()


class Pool:
    def __init__(self, reactor: Any, public_only: bool) -> None:
        self._reactor = reactor
        # Making one for TLS reads every trusted certificate.
        self._endpoint = lru_cache(KEPT_ENDPOINTS)(
            partial(endpoint_for, GuardedReactor(reactor, public_only))
        )
        self._idle: dict[Server, dict[Connection, None]] = {}
        self._expiry: Deadlines[Connection] = Deadlines(reactor, self._discard, 1)

    def take(self, server: Server) -> Connection | None:
        """The one that was used last, which its server is the least likely to be closing."""
        if not (idle := self._idle.get(server)):
            return None
        connection, _ = idle.popitem()
        self._forget(connection)
        return connection

    def dial(self, server: Server, timeout: float) -> Deferred[Connection]:
        """Fails with `NotSent`."""
        factory = Factory.forProtocol(partial(Connection, self._reactor, server))
        return dial(self._endpoint(*server), factory).addTimeout(timeout, self._reactor, _late)

    def keep(self, connection: Connection) -> None:
        if len(self._expiry) >= MAX_IDLE_CONNECTIONS:
            self._discard(next(iter(self._expiry)))
        # What it says unasked, such as a 408, must not pass for the answer to the next request.
        connection.on_data = connection.on_lost = self._discard
        self._idle.setdefault(connection.server, {})[connection] = None
        self._expiry.allow(connection, IDLE_SECONDS)

    def close(self) -> None:
        for connection in list(self._expiry):
            self._discard(connection)

    def _discard(self, connection: Connection, cause: object = None) -> None:
        del self._idle[connection.server][connection]
        self._forget(connection)
        connection.drop()

    def _forget(self, connection: Connection) -> None:
        self._expiry.pop(connection, None)
        if not self._idle[connection.server]:
            del self._idle[connection.server]


def _late(outcome: object, seconds: float) -> Connection:
    raise NotSent(f"its address was not reached within {seconds:g} s")


def _ignore(connection: Connection, news: object) -> None:
    pass
