"""The `mcp` kind: a server at a URL, over Streamable HTTP."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Literal, TypeVar
from urllib.parse import parse_qsl, urlsplit

from twisted.internet.defer import TimeoutError, ensureDeferred, succeed

from xwbridge.nodes.mcp.tools import FAILURES, McpHandler
from xwbridge.nodes.oauth.client import OAuthClient
from xwbridge.nodes.oauth.discovery import Challenge, find_client
from xwbridge.nodes.oauth.grants import Grant, Grants
from xwbridge.tree.commands import Call
from xwbridge.tree.errors import HtbpError, invalid
from xwbridge.tree.node import Kind, Node
from xwbridge.tree.upstreams import (
    MAX_RESULT_BYTES,
    MIN_SECRET_LENGTH,
    Authenticated,
    HeaderName,
    Upstreams,
    check_header,
)
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import Forbidden
from xwbridge.wire.jsonrpc import RpcError
from xwbridge.wire.mcp.client import Client, Refused, Unusable
from xwbridge.wire.mcp.http import HttpConversation
from xwbridge.wire.mcp.sessions import Caller, Sessions
from xwbridge.wire.shapes import Strict

T = TypeVar("T")

CHECK_SECONDS = 2


class RegisteredClient(Strict, frozen=True):
    client_id: str
    client_secret_ref: str | None = None


class McpConfig(Authenticated, frozen=True, kw_only=True):
    url: str
    headers: dict[HeaderName, str] | None = None
    auth: Literal["oauth"] | None = None
    oauth_client: RegisteredClient | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in (self.headers or {}).items():
            check_header(name, value)
            if name.lower() in ("mcp-session-id", "mcp-protocol-version", "mcp-method", "mcp-name"):
                raise ValueError(f"the header {name!r} cannot be set")
        if self.oauth_client and not self.auth:
            raise ValueError('`oauthClient` applies only with "auth": "oauth"')


def mcp_kind(clock: Any, upstreams: Upstreams, grants: Grants) -> Kind[McpConfig]:
    def open_node(node: Node, config: McpConfig) -> McpHandler:
        upstreams.check_url(node, "url", config.url)
        if config.auth:
            return OAuthServer(clock, upstreams, node, config, grants)
        return HttpServer(clock, upstreams, node, config)

    return Kind("mcp", McpConfig, open_node)


class HttpServer(McpHandler):
    def __init__(self, clock: Any, upstreams: Upstreams, node: Node, config: McpConfig) -> None:
        super().__init__(node.path)
        self._clock, self._upstreams, self._config = clock, upstreams, config
        self._http = upstreams.client(node)
        self._sessions = Sessions(self._converse)
        self._credential: dict[str, str] = {}
        self._commands_changed: Callable[[], None] = lambda: None

    async def check(self) -> None:
        """Refuse what is plainly not the right URL. A server that is down or slow may be mounted."""
        try:
            await ensureDeferred(self._greet()).addTimeout(CHECK_SECONDS, self._clock)
        except RpcError as error:
            why = error.message if isinstance(error, Unusable) else f"error {error.code}"
            raise invalid(f"Bad config: `url`: the MCP handshake failed: {why}") from None
        except Forbidden as error:
            raise invalid(f"Bad config: `url`: {error}") from None
        except Refused as refusal:
            if 300 <= refusal.status < 400:
                raise invalid(
                    f"Bad config: `url` redirects ({refusal}); give the URL that it leads to, "
                    "which often differs by a slash at the end"
                ) from None
            if refusal.status in (404, 405):
                raise invalid(f"Bad config: `url` is no Streamable HTTP MCP endpoint: {refusal}") from None
            if refusal.status == 401 and not (self._config.auth_ref or self._config.headers):
                raise invalid(
                    'Bad config: the server wants a credential; set `authRef` or "auth": "oauth"'
                ) from None
        except (HtbpError, Disconnected, TooLong, TimeoutError):
            pass

    def start(self, commands_changed: Callable[[], None]) -> None:
        self._commands_changed = commands_changed

    async def close(self) -> None:
        await self._sessions.close()

    def use(self, caller: Caller | None, work: Callable[[Client], Awaitable[T]]) -> Awaitable[T]:
        return self._use_with(self._upstreams.credentials(self._config), caller, work)

    def secrets(self) -> Iterable[str]:
        url = urlsplit(self._config.url)
        values = [*(self._config.headers or {}).values(), *self._credential.values()]
        values += [value.rpartition(" ")[2] for value in values]
        values += [url.netloc, url.path, *(value for _, value in parse_qsl(url.query))]
        return (value for value in values if len(value) >= MIN_SECRET_LENGTH)

    def _use_with(
        self, credential: dict[str, str], caller: Caller | None, work: Callable[[Client], Awaitable[T]]
    ) -> Awaitable[T]:
        self._credential = credential
        # Of two spellings of one header, the later wins.
        fixed = {name.lower(): value for name, value in (self._config.headers or {}).items()}
        return self._sessions.use(caller, fixed | credential, work)

    async def _greet(self) -> None:
        await self.use(None, succeed)

    def _converse(self) -> HttpConversation:
        url = self._config.url
        return HttpConversation(
            self._clock, self._http, url, MAX_RESULT_BYTES, lambda: self._commands_changed()
        )


class OAuthServer(HttpServer):
    def __init__(
        self, clock: Any, upstreams: Upstreams, node: Node, config: McpConfig, grants: Grants
    ) -> None:
        super().__init__(clock, upstreams, node, config)
        reference = config.oauth_client and config.oauth_client.client_secret_ref
        self._client_secret = partial(upstreams.secret, reference) if reference else None
        self._grant = Grant(grants, node, self._http, self._client_secret)

    def start(self, commands_changed: Callable[[], None]) -> None:
        super().start(commands_changed)
        self._grant.start(commands_changed)

    async def close(self) -> None:
        self._grant.close()
        await super().close()

    async def retire(self, removed: bool) -> None:
        await self._grant.retire()

    async def use(self, caller: Caller | None, work: Callable[[Client], Awaitable[T]]) -> T:
        rejected = None
        while True:
            token = await self._grant.token(rejected)
            try:
                return await self._use_with({"authorization": f"Bearer {token}"}, caller, work)
            except Refused as refusal:
                if refusal.status != 401 and "insufficient_scope" not in refusal.challenge:
                    raise
                if rejected or refusal.status != 401:
                    await self._grant.note_demand(refusal.challenge)
                    raise self._grant.needs_a_person("does not satisfy the MCP server") from None
                rejected = token

    async def authorize(self, redirect_uri: str | None, call: Call) -> object:
        return await self._grant.authorize(redirect_uri, call, self._find_client)

    async def _find_client(self, redirect_uri: str) -> OAuthClient:
        if self._client_secret:
            self._client_secret()  # If it is missing, say so before a person signs in.
        client_id = self._config.oauth_client.client_id if self._config.oauth_client else None
        challenge = Challenge.read(await self._challenge())
        if (demand := self._grant.demand) is not None:
            challenge = challenge.widened(self._grant.scope, Challenge.read(demand).scope)
        has_secret = self._client_secret is not None
        return await find_client(self._http, self._config.url, challenge, redirect_uri, client_id, has_secret)

    async def _challenge(self) -> str:
        """What the server says to a client without a token."""
        try:
            await self._use_with({}, None, lambda client: client.list_tools())
        except Refused as refusal:
            return refusal.challenge
        except FAILURES as error:
            raise self.explain(error, repeatable=True) from None
        return ""
