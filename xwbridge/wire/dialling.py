"""How outgoing connections are opened, and why one could not be."""

from typing import Any

from OpenSSL import SSL
from service_identity import VerificationError
from twisted.internet import error
from twisted.internet.abstract import isIPAddress
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.endpoints import HostnameEndpoint, TCP4ClientEndpoint, wrapClientTLS
from twisted.internet.interfaces import IReactorPluggableNameResolver
from twisted.internet.ssl import optionsForClientTLS
from twisted.python.failure import Failure
from zope.interface import directlyProvides

from xwbridge.wire.addresses import address_problem
from xwbridge.wire.channel import Disconnected

CONNECT_SECONDS = 10
BAD_CERTIFICATE = "its TLS certificate is not trusted, has expired, or is for another name"


class NotSent(Disconnected):
    """The request certainly never reached the server. Any other `Disconnected` leaves that open."""


class Forbidden(NotSent):
    """The address policy refused the URL, or the address that its host resolved to."""


def endpoint_for(reactor: Any, host: str, port: int, tls: bool) -> Any:
    # `HostnameEndpoint` would ask a thread to resolve even an address.
    kind = TCP4ClientEndpoint if isIPAddress(host) else HostnameEndpoint
    plain: Any = kind(reactor, host, port, timeout=CONNECT_SECONDS)
    return wrapClientTLS(optionsForClientTLS(host), plain) if tls else plain


def dial(endpoint: Any, factory: Any) -> Deferred[Any]:
    """The connected protocol. Fails with `NotSent`, in words that name no host as Twisted's do."""

    def give_up(_: object) -> None:
        dialled.errback(CancelledError())  # Twisted would report a cancelled lookup as a failed one.
        attempt.cancel()

    def settle(outcome: Any) -> None:
        if not dialled.called:
            dialled.callback(_explained(outcome) if isinstance(outcome, Failure) else outcome)

    dialled: Deferred[Any] = Deferred(give_up)
    attempt = endpoint.connect(factory).addBoth(settle)
    return dialled


class GuardedReactor:
    """Judges the very address that is about to be dialled, so DNS cannot answer twice differently."""

    def __init__(self, reactor: Any, public_only: bool) -> None:
        self._reactor, self._public_only = reactor, public_only
        directlyProvides(self, IReactorPluggableNameResolver)

    def connectTCP(self, host: str, *args: Any, **options: Any) -> Any:
        if problem := address_problem(host, self._public_only):
            raise Forbidden(problem)
        return self._reactor.connectTCP(host, *args, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reactor, name)


def _explained(failure: Failure) -> Failure:
    if failure.check(error.ConnectionRefusedError):
        return Failure(NotSent("nothing is listening at its address"))
    if failure.check(error.DNSLookupError, ValueError):
        return Failure(NotSent("its host name does not resolve"))
    return Failure(NotSent("its address cannot be reached")) if failure.check(error.ConnectError) else failure


def is_bad_certificate(cause: Failure) -> bool:
    return bool(
        cause.check(VerificationError) or (cause.check(SSL.Error) and "verify failed" in str(cause.value))
    )
