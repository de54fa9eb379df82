"""The one reconnecting link: keeps a socket or a child process open, greeted and ready for use."""

import random
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from twisted.application.internet import ClientService
from twisted.application.service import Service
from twisted.internet.defer import CancelledError, Deferred, TimeoutError, succeed
from twisted.internet.interfaces import IStreamClientEndpoint
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.internet.task import deferLater
from twisted.logger import Logger
from zope.interface import implementer

from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.jsonrpc import RpcError
from xwbridge.wire.pending import NoAnswer
from xwbridge.wire.process import Child
from xwbridge.wire.waiting import Latch

T = TypeVar("T")

GREETING_SECONDS = 60
MAX_RETRY_SECONDS = 30
#: A connection that lasted this long was healthy, so the back-off starts over.
STABLE_SECONDS = 10
#: Demand cuts the back-off short, but no more often than this.
EAGER_RETRY_SECONDS = 1
STARTING = "it is still starting"

log = Logger()


@implementer(IStreamClientEndpoint)
class Link(Service, Generic[T]):
    """`dial` opens a channel and `greet` turns it into a client; either raises `Disconnected`.

    The link is its own `ClientService`'s endpoint, so a failed greeting counts as a failed attempt.
    """

    def __init__(
        self,
        clock: Any,
        label: str,
        dial: Callable[[], Channel | Awaitable[Channel]],
        greet: Callable[[Any], Awaitable[T]],
    ) -> None:
        #: The client while it is connected.
        self.current: T | None = None
        #: Why it is not, fit to show to a user; empty while it is.
        self.problem = STARTING
        self._clock, self._label, self._dial, self._greet = clock, label, dial, greet
        self._channel: Channel | None = None
        self._attempt: Latch[None] | None = None
        self._attempted_at = 0.0
        self._failures = self._short_lives = 0
        self._service = ClientService(self, Factory.forProtocol(Protocol), self._retry_delay, clock)

    def startService(self) -> None:
        super().startService()
        self._service.startService()

    def stopService(self) -> Deferred[None]:
        """Fires once the channel is closed and no process of it is left."""
        super().stopService()
        self.problem = "it was stopped"
        stopped = self._service.stopService()
        child = self._channel
        return stopped.addCallback(
            lambda _: child.ended.wait() if isinstance(child, Child) else succeed(None)
        )

    async def ready(self) -> T:
        """The client, after one more attempt if need be. Raises `Disconnected` with the reason."""
        if self.current is not None and self._channel and self._channel.closed.fired:
            # The client's callers hear of a loss before the link does.
            await deferLater(self._clock, 0)
        if self.current is None and self.running:
            rested = self._clock.seconds() - self._attempted_at >= EAGER_RETRY_SECONDS
            if self._attempt is None and (rested or not self._failures):
                self._service.stopService()
                self._service.startService()
            if self._attempt:
                await self._attempt.wait()
        if self.current is None:
            raise Disconnected(self.problem)
        return self.current

    def connect(self, protocolFactory: Any) -> Deferred[Any]:
        attempt = self._attempt = Latch()
        self._attempted_at = self._clock.seconds()
        connecting = Deferred.fromCoroutine(self._open(protocolFactory.buildProtocol(None)))

        def announce(outcome: Any) -> Any:
            # On a later pass: the service must see the outcome before a waiter can act on it.
            self._clock.callLater(0, self._end_attempt, attempt)
            return outcome

        return connecting.addBoth(announce)

    def _end_attempt(self, attempt: Latch[None]) -> None:
        if self._attempt is attempt:
            self._attempt = None
        attempt.fire(None)

    async def _open(self, protocol: Any) -> Any:
        try:
            client = await Deferred.fromCoroutine(self._dial_and_greet()).addTimeout(
                GREETING_SECONDS, self._clock
            )
        except Exception as error:
            if self._channel:
                self._channel.close()
            self._failures += 1
            self._report(_explain(error))
            raise
        assert self._channel
        log.info("{label} is ready", label=self._label)
        self.current, self.problem = client, ""
        protocol.makeConnection(_Closer(self._channel))
        self._channel.closed.listen(lambda reason: self._lost(protocol, reason))
        return protocol

    async def _dial_and_greet(self) -> T:
        dialled = self._dial()
        self._channel = channel = dialled if isinstance(dialled, Channel) else await dialled
        client = await self._greet(channel)
        if channel.closed.fired:
            raise Disconnected(channel.closed.value)
        return client

    def _lost(self, protocol: Any, reason: str) -> None:
        self.current = None
        stable = self._clock.seconds() - self._attempted_at >= STABLE_SECONDS
        self._failures, self._short_lives = 0, 0 if stable else self._short_lives + 1
        self._report(reason)
        protocol.connectionLost(connectionDone)

    def _report(self, problem: str) -> None:
        if self.running and problem != self.problem:
            self.problem = problem
            log.warn("{label} is unavailable: {problem}", label=self._label, problem=problem)

    def _retry_delay(self, attempt: int) -> float:
        setbacks = min(self._failures + self._short_lives, 10)
        return min(0.125 * 2.0**setbacks, MAX_RETRY_SECONDS) * random.uniform(0.8, 1)


class _Closer:
    """All that `ClientService` asks of a transport."""

    def __init__(self, channel: Channel) -> None:
        self.loseConnection = channel.close


def _explain(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"it did not answer within {GREETING_SECONDS} s"
    if not isinstance(error, Disconnected | RpcError | NoAnswer | CancelledError):
        log.failure("A greeting failed unexpectedly")
    return str(error) or "its greeting failed"
