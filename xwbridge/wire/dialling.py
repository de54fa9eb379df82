"""How outgoing connections are opened, and why one could not be."""

from functools import lru_cache
from typing import Any

from OpenSSL import SSL
from service_identity import VerificationError
from twisted.internet import error
from twisted.internet.defer import Deferred
from twisted.internet.endpoints import HostnameEndpoint, wrapClientTLS
from twisted.internet.interfaces import IReactorPluggableNameResolver, IStreamClientEndpoint
from twisted.internet.ssl import optionsForClientTLS
from twisted.python.failure import Failure
from twisted.web.client import URI
from twisted.web.iweb import IAgentEndpointFactory
from zope.interface import directlyProvides, implementer

from xwbridge.wire.addresses import address_problem
from xwbridge.wire.internals.http_client import limit_response_heads
from xwbridge.wire.internals.sockets import write_promptly

CONNECT_SECONDS = 10
KEPT_ENDPOINTS = 128
MAX_HEAD_BYTES = 256 << 10
BAD_CERTIFICATE = "its TLS certificate is not trusted, has expired, or is for another name"


class AddressRefused(Exception):
    """The text says which rule the address broke."""


@implementer(IAgentEndpointFactory)
class Endpoints:
    """`Agent` asks for one with each request, and making one for TLS reads every trusted certificate."""

    def __init__(self, reactor: Any, public_only: bool) -> None:
        self._reactor = _GuardedReactor(reactor, public_only)
        self._endpoint = lru_cache(KEPT_ENDPOINTS)(self._new_endpoint)

    def endpointForURI(self, uri: URI) -> "_Endpoint":
        return self._endpoint(uri.scheme, uri.host.decode(), uri.port)

    def _new_endpoint(self, scheme: bytes, host: str, port: int) -> "_Endpoint":
        plain = HostnameEndpoint(self._reactor, host, port, timeout=CONNECT_SECONDS)
        return _Endpoint(wrapClientTLS(optionsForClientTLS(host), plain) if scheme == b"https" else plain)


@implementer(IStreamClientEndpoint)
class _Endpoint:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def connect(self, protocolFactory: Any) -> Deferred[Any]:
        def tune(protocol: Any) -> Any:
            write_promptly(protocol.transport)
            limit_response_heads(protocol, MAX_HEAD_BYTES)
            return protocol

        return self._inner.connect(protocolFactory).addCallback(tune)  # type: ignore[no-any-return]


class _GuardedReactor:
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
