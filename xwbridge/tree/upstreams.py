"""What nodes that call other servers share: the address policy, credentials, limits and failures."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta

from xwbridge.access.secrets import Secrets, is_internal
from xwbridge.config import trimmed
from xwbridge.tree.errors import HtbpError, invalid, unavailable
from xwbridge.tree.node import Node
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import Forbidden, HttpClient, NotSent
from xwbridge.wire.shapes import HTTP_TOKEN, Strict

#: Under the 120 s that `tb` waits, so that its user reads our error.
CALL_SECONDS = 110
MAX_RESULT_BYTES = 16 << 20
#: A shorter value, such as a version number, would be blanked out of innocent text.
MIN_SECRET_LENGTH = 6

HeaderName = Annotated[str, Meta(pattern=f"^{HTTP_TOKEN.pattern}$")]
_FRAMING_HEADERS = ("host", "connection", "content-length", "transfer-encoding", "upgrade", "te", "expect")
_UNKNOWN_OUTCOME = "The outcome is unknown: the call may have run, so check before you repeat it"


class Authenticated(Strict, frozen=True, kw_only=True):
    """The base of a config that may name a secret to send."""

    auth_ref: str | None = None
    auth_header: HeaderName = "Authorization"
    auth_scheme: str = "Bearer"

    def __post_init__(self) -> None:
        check_header(self.auth_header, self.auth_scheme)


def check_header(name: str, value: str) -> None:
    """Raises `ValueError` unless a node may send this header."""
    if name.lower() in _FRAMING_HEADERS or not name.isprintable():
        raise ValueError(f"the header {name!r} cannot be set")
    if re.search(r"[\x00-\x1f\x7f]", value):
        raise ValueError(f"the value for the header {name} has a line break or another control character")


class Upstreams:
    def __init__(self, reactor: Any, secrets: Secrets) -> None:
        self._secrets = secrets
        # A pool each, or an untrusted node could use a connection that a trusted one opened.
        self._clients = {trusted: HttpClient(reactor, public_only=not trusted) for trusted in (False, True)}

    def client(self, node: Node) -> HttpClient:
        """For every request made on this node's behalf, also to URLs that its upstream names."""
        return self._clients[node.trusted]

    def check_url(self, node: Node, field: str, url: str) -> None:
        """Raises `invalid_argument` for a URL that this node could never reach."""
        try:
            self.client(node).check(url)
        except Forbidden as error:
            raise invalid(f"Bad config: `{field}`: {error}") from None

    def secret(self, reference: str) -> str:
        """The secret that a config names. Raises `unavailable`: never go on without it."""
        value = None if is_internal(reference) else self._secrets.get(reference)
        if value is None:
            raise unavailable(f"The secret `{reference}` is not set, so nothing was sent; see system/secret")
        return trimmed(value)

    def credentials(self, config: Authenticated) -> dict[str, str]:
        """The header that `authRef` asks for, if any. Resolve it for each call."""
        if config.auth_ref is None:
            return {}
        value = f"{config.auth_scheme} {self.secret(config.auth_ref)}".lstrip()
        try:
            check_header(config.auth_header, value)
        except ValueError as error:
            raise unavailable(f"The secret `{config.auth_ref}` cannot be sent: {error}") from None
        return {config.auth_header: value}


def censored(text: str, secrets: Iterable[str]) -> str:
    """An upstream's message may repeat what it was sent. The longest go first, since one may hold another."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return text


def transport_failure(error: Disconnected | TooLong, *, repeatable: bool) -> HtbpError:
    """`repeatable` is for a request that only reads, or that the upstream deduplicates."""
    if isinstance(error, TooLong):
        return unavailable(f"The call ran, but its answer is too large: {error}")
    if isinstance(error, NotSent):
        return unavailable(
            f"The upstream was not reached: {error}", retryable=not isinstance(error, Forbidden)
        )
    return _uncertain(f"The upstream failed: {error}", repeatable)


def status_failure(status: int, *, repeatable: bool) -> HtbpError:
    """For a status outside 2xx. The upstream's body is never shown: it may echo a credential."""
    if status >= 500:
        return _uncertain(f"The upstream answered HTTP {status}", repeatable)
    reason = "; redirects are not followed" if status < 400 else ""
    return HtbpError("internal", f"The upstream answered HTTP {status}{reason}")


def _uncertain(message: str, repeatable: bool) -> HtbpError:
    return unavailable(message if repeatable else f"{message}. {_UNKNOWN_OUTCOME}", retryable=repeatable)
