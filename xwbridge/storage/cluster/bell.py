"""Redis, by which a replica tells the others to look at the database now. It carries no data."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

import txredisapi
from twisted.internet.defer import Deferred, fail, gatherResults
from twisted.internet.endpoints import HostnameEndpoint, wrapClientTLS
from twisted.internet.ssl import optionsForClientTLS
from twisted.logger import Logger
from twisted.python.failure import Failure

from xwbridge.config import ConfigError
from xwbridge.wire.dialling import BAD_CERTIFICATE, is_bad_certificate

CHANNEL = "xwbridge:news"
TIMEOUT_SECONDS = 3
RETRY_SECONDS = 0.5

log = Logger()


class _Connection(txredisapi.RedisProtocol):  # type: ignore[misc]
    def connectionLost(self, why: Failure) -> None:
        if is_bad_certificate(why):  # The library would blame the password, or say nothing.
            self.factory.connectionError(f"Redis error: {BAD_CERTIFICATE}")
        super().connectionLost(why)


class _Listener(_Connection, txredisapi.SubscriberProtocol):  # type: ignore[misc]
    def messageReceived(self, pattern: str | None, channel: str, message: str) -> None:
        self.factory.on_ring(message)


class _Factory(txredisapi.RedisFactory):  # type: ignore[misc]
    """One connection, kept up for good."""

    protocol = _Connection
    initialDelay = maxDelay = RETRY_SECONDS
    _refused = False

    def __init__(self, username: str | None, password: str | None) -> None:
        options = {"replyTimeout": TIMEOUT_SECONDS, "convertNumbers": False}
        super().__init__(None, None, 1, username=username, password=password, **options)

    def stopTrying(self) -> None:
        """Called when the password is refused, which a server that is being set up may do for a while."""

    def connectionError(self, why: str) -> None:
        if not self._refused:
            self._refused = True
            log.error("{why}", why=why)


class _ListenerFactory(_Factory):
    protocol = _Listener
    on_ring: Callable[[str], object]

    def addConnection(self, conn: Any) -> None:
        super().addConnection(conn)
        if conn.connected:
            conn.transport.setTcpKeepAlive(True)
            conn.subscribe(CHANNEL).addErrback(lambda _: conn.transport.loseConnection())


class Bell:
    def __init__(self, reactor: Any, url: str) -> None:
        """Raises `ConfigError`. Publishing ignores Redis's numbered databases, so a path has no effect."""
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("redis", "rediss") or not parts.hostname:
                raise ValueError
            endpoint = HostnameEndpoint(reactor, parts.hostname, parts.port or 6379, timeout=TIMEOUT_SECONDS)
        except ValueError:
            raise ConfigError(
                "the Redis URL is not like redis://:password@host:6379 or rediss://..."
            ) from None
        secure = parts.scheme == "rediss"
        self._endpoint = wrapClientTLS(optionsForClientTLS(parts.hostname), endpoint) if secure else endpoint
        login = [unquote(part) if part else None for part in (parts.username, parts.password)]
        self._speaker, self._listener = _Factory(*login), _ListenerFactory(*login)

    def start(self, on_ring: Callable[[str], object]) -> None:
        self._listener.on_ring = on_ring
        for factory in (self._speaker, self._listener):
            factory.startConnecting(self._endpoint)

    def stop(self) -> Deferred[Any]:
        for connection in (*self._speaker.pool, *self._listener.pool):
            connection.transport.abortConnection()
        return gatherResults([self._speaker.disconnect(), self._listener.disconnect()])

    def ring(self, sender: str) -> None:
        """A ring that is lost only makes the news wait for the next beat."""
        if self._speaker.pool:
            connection = self._speaker.pool[0]
            connection.publish(CHANNEL, sender).addErrback(lambda _: connection.transport.abortConnection())

    def probe(self) -> Deferred[Any]:
        if not (self._speaker.pool and self._listener.pool):
            return fail(ConnectionError("Redis is not connected"))
        return self._speaker.pool[0].ping()  # type: ignore[no-any-return]
