"""How outgoing connections are opened, and why one could not be."""

from typing import Any

from OpenSSL import SSL
from service_identity import VerificationError
from twisted.internet import error
from twisted.internet.abstract import isIPAddress
from twisted.internet.endpoints import HostnameEndpoint, TCP4ClientEndpoint, wrapClientTLS
from twisted.internet.interfaces import IReactorPluggableNameResolver
from twisted.internet.ssl import optionsForClientTLS
from twisted.python.failure import Failure
from zope.interface import directlyProvides

from xwbridge.wire.addresses import address_problem

CONNECT_SECONDS = 10
MAX_HEAD_BYTES = 256 << 10
BAD_CERTIFICATE = "its TLS certificate is not trusted, has expired, or is for another name"


class AddressRefused(Exception):
    """The text says which rule the address broke."""


def endpoint_for(reactor: Any, host: str, port: int, tls: bool) -> Any:
    # `HostnameEndpoint` would ask a thread to resolve even an address.
    kind = TCP4ClientEndpoint if isIPAddress(host) else HostnameEndpoint
    plain: Any = kind(reactor, host, port, timeout=CONNECT_SECONDS)
    return wrapClientTLS(optionsForClientTLS(host), plain) if tls else plain


class GuardedReactor:
    """Judges the very address that is about to be dialled, so DNS cannot answer twice differently."""

    def __init__(self, reactor: Any, public_only: bool) -> None:
        self._reactor, self._public_only = reactor, public_only
        directlyProvides(self, IReactorPluggableNameResolver)

    def connectTCP(self, host: str, *args: Any, **options: Any) -> Any:
        if problem := address_problem(host, self._public_only):
            raise AddressRefused(problem)
        return self._reactor.connectTCP(host, *args, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reactor, name)


def why_unreachable(problem: BaseException) -> str:
    """Twisted's own texts name the host."""
    if isinstance(problem, error.ConnectionRefusedError):
        return "nothing is listening at its address"
    if isinstance(problem, error.DNSLookupError | ValueError):
        return "its host name does not resolve"
    return "its address cannot be reached"


def is_bad_certificate(cause: Failure) -> bool:
    return bool(
        cause.check(VerificationError) or (cause.check(SSL.Error) and "verify failed" in str(cause.value))
    )
