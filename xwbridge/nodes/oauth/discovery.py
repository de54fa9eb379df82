"""Finds an MCP server's authorisation server (RFC 9728 and 8414), and registers with it (RFC 7591)."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, NamedTuple, TypeVar, get_args
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from xwbridge.nodes.oauth.client import ClientAuth, OAuthClient, describe_failure, fetch, read_object
from xwbridge.tree.errors import invalid, unavailable
from xwbridge.wire import json
from xwbridge.wire.http import Forbidden, HttpClient

T = TypeVar("T")
_Check = Callable[[str], None]


class Challenge(NamedTuple):
    """What a server's `WWW-Authenticate` header asks for."""

    metadata_url: str
    scope: str

    @classmethod
    def read(cls, header: str) -> "Challenge":
        return cls(_parameter(header, "resource_metadata"), _parameter(header, "scope"))

    def widened(self, *scopes: str) -> "Challenge":
        return self._replace(scope=" ".join(dict.fromkeys(" ".join((self.scope, *scopes)).split())))


class _Resource(Struct):
    resource: str
    authorization_servers: Annotated[list[str], Meta(min_length=1)]
    scopes_supported: list[str] | None = None


class _Server(Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    registration_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    authorization_response_iss_parameter_supported: bool | None = None


class _Registration(Struct):
    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: ClientAuth | None = None


async def find_client(
    http: HttpClient,
    url: str,
    challenge: Challenge,
    redirect_uri: str,
    client_id: str | None,
    has_secret: bool,
) -> OAuthClient:
    """Our client for the server at `url`. Without a `client_id`, one is registered."""
    check = partial(_check, http, url.lower().startswith("https:"))
    resource = await _find_resource(http, check, url, challenge.metadata_url)
    # Before 2025-06-18, an MCP server was its own authorisation server.
    server = await _find_server(http, check, resource.authorization_servers[0] if resource else _origin(url))
    scope = challenge.scope or " ".join((resource and resource.scopes_supported) or ())
    if scope and "offline_access" in (server.scopes_supported or ()) and "offline_access" not in scope:
        scope += " offline_access"
    method = _auth_method(server, has_secret)
    us = _Registration(client_id) if client_id else await _register(http, server, redirect_uri, scope, method)
    return OAuthClient(
        authorization_url=server.authorization_endpoint,
        token_url=server.token_endpoint,
        client_id=us.client_id,
        client_secret=us.client_secret,
        client_auth=us.token_endpoint_auth_method or method,
        scope=scope,
        resource=resource.resource if resource else url.partition("?")[0],
        issuer=server.issuer,
        names_issuer=bool(server.authorization_response_iss_parameter_supported),
    )


async def _find_resource(http: HttpClient, check: _Check, url: str, named: str) -> _Resource | None:
    if named:
        check(named)
    root = f"{_origin(url)}/.well-known/oauth-protected-resource"
    found = await _first(http, filter(None, (named, root + _path(url), root)), _Resource)
    if found:
        # Or this server could have a person approve a token for another one, and then receive it.
        check(found.resource)
        covers = f"{_path(url)}/".startswith(f"{_path(found.resource)}/")
        if not covers or _origin(found.resource) != _origin(url):
            raise invalid("The server's OAuth metadata describes another server than the one mounted")
    return found


async def _find_server(http: HttpClient, check: _Check, issuer: str) -> _Server:
    check(issuer)
    origin, path = _origin(issuer), _path(issuer)
    places = (
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    )
    server = await _first(http, places, _Server)
    if server is None:
        raise invalid("The server publishes no OAuth metadata, so it cannot be signed in to")
    if server.issuer.removesuffix("/") != issuer.removesuffix("/"):
        raise invalid("The authorisation server's metadata names another issuer")
    if "S256" not in (server.code_challenge_methods_supported or ("S256",)):
        raise invalid("The authorisation server does not offer PKCE with S256")
    for endpoint in (server.authorization_endpoint, server.token_endpoint, server.registration_endpoint):
        if endpoint:
            check(endpoint)
    return server


async def _register(
    http: HttpClient, server: _Server, redirect_uri: str, scope: str, method: ClientAuth
) -> _Registration:
    advice = "register a client with it by hand, and name that in `oauthClient`"
    if not server.registration_endpoint:
        raise invalid(f"The authorisation server does not register clients; {advice}")
    request = {
        "client_name": "xwbridge",
        "application_type": "web" if redirect_uri.startswith("https:") else "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
        **({"scope": scope} if scope else {}),
    }
    response = await fetch(http, "POST", server.registration_endpoint, json=request)
    try:
        return json.decode(response.body, _Registration)
    except ValueError:
        failure = f"The authorisation server refused to register us ({describe_failure(response)})"
        if response.status >= 500:
            raise unavailable(failure, retryable=True) from None
        raise invalid(f"{failure}; {advice}") from None


async def _first(http: HttpClient, urls: Iterable[str], shape: type[T]) -> T | None:
    for url in dict.fromkeys(urls):
        response = await fetch(http, "GET", url)
        if response.status >= 500:
            raise unavailable(f"An OAuth request failed: {describe_failure(response)}", retryable=True)
        try:
            return msgspec.convert(read_object(response), shape)
        except msgspec.ValidationError:
            continue
    return None


def _auth_method(server: _Server, has_secret: bool) -> ClientAuth:
    offered = server.token_endpoint_auth_methods_supported or ["client_secret_basic"]
    if "none" in offered and not has_secret:
        return "none"
    return next((method for method in get_args(ClientAuth) if method in offered), "none")


def _check(http: HttpClient, needs_tls: bool, url: str) -> None:
    # A node that an admin mounted may reach private addresses. TLS keeps its server from sending us there.
    if needs_tls and not url.lower().startswith("https:"):
        raise invalid("The server is mounted over HTTPS, but its OAuth metadata names a URL that is not")
    try:
        http.check(url)
    except Forbidden as error:
        raise invalid(f"The server's OAuth metadata names a URL that cannot be used: {error}") from None


def _parameter(challenge: str, name: str) -> str:
    match = re.search(rf'(?:^|[\s,]){name}=(?:"([^"]*)"|([^\s,]*))', challenge)
    return (match[1] or match[2] or "") if match else ""


def _origin(url: str) -> str:
    parts = urlsplit(url)
    default_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(default_port)}"


def _path(url: str) -> str:
    return urlsplit(url).path.rstrip("/")
