"""Our side of one authorisation server: the link that a person opens, and the token requests."""

import hashlib
import re
from base64 import urlsafe_b64encode
from typing import Any, Literal
from urllib.parse import parse_qsl, quote_plus, urlencode, urlsplit

import msgspec

from xwbridge.tree.errors import HtbpError, unavailable
from xwbridge.wire import json
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import Forbidden, HttpClient, Response
from xwbridge.wire.http.forms import submit
from xwbridge.wire.shapes import Shape

ClientAuth = Literal["client_secret_post", "client_secret_basic", "none"]

REQUEST_SECONDS = 20
MAX_ANSWER_BYTES = 256 << 10

_HEADERS = {"Accept": "application/json"}
_ERROR_CODE = re.compile(r"[a-z_]{1,40}")


class Declined(HtbpError):
    """The authorisation server will not take this code or refresh token, now or later."""


class Tokens(msgspec.Struct, frozen=True):
    access_token: str
    refresh_token: str | None = None
    expires_in: float | None = None


class OAuthClient(Shape, frozen=True, kw_only=True):
    authorization_url: str
    token_url: str
    refresh_url: str | None = None
    client_id: str
    client_secret: str | None = None
    client_auth: ClientAuth = "client_secret_post"
    #: Already joined with the server's separator.
    scope: str | None = None
    pkce: bool = True
    authorization_params: dict[str, str] | None = None
    #: The member of a token response that holds the tokens, if they are not at its top.
    response_envelope: str | None = None
    #: The server that the tokens are for (RFC 8707).
    resource: str | None = None
    #: What a callback's `iss` must be, and whether it must be there (RFC 9207).
    issuer: str | None = None
    names_issuer: bool = False

    def link(self, redirect_uri: str, state: str, verifier: str) -> str:
        parts = urlsplit(self.authorization_url)
        query = {
            **dict(parse_qsl(parts.query)),
            **(self.authorization_params or {}),
            **_present(scope=self.scope, resource=self.resource),
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": redirect_uri,
            "state": state,
        }
        if self.pkce:
            challenge = urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
            query |= {"code_challenge": challenge.decode(), "code_challenge_method": "S256"}
        return parts._replace(query=urlencode(query)).geturl()

    async def redeem(self, http: HttpClient, code: str, redirect_uri: str, verifier: str) -> Tokens:
        form = _present(code=code, redirect_uri=redirect_uri, code_verifier=verifier if self.pkce else None)
        return await self._request_tokens(http, self.token_url, "authorization_code", form)

    async def refresh(self, http: HttpClient, refresh_token: str) -> Tokens:
        url = self.refresh_url or self.token_url
        return await self._request_tokens(http, url, "refresh_token", {"refresh_token": refresh_token})

    async def _request_tokens(self, http: HttpClient, url: str, grant: str, form: dict[str, str]) -> Tokens:
        form |= _present(grant_type=grant, client_id=self.client_id, resource=self.resource)
        basic = None
        if self.client_secret and self.client_auth == "client_secret_basic":
            basic = quote_plus(self.client_id), quote_plus(self.client_secret)
        elif self.client_secret and self.client_auth == "client_secret_post":
            form["client_secret"] = self.client_secret
        return self._read_tokens(await fetch(http, "POST", url, data=form, auth=basic))

    def _read_tokens(self, response: Response) -> Tokens:
        document = read_object(response)
        held = document.get(self.response_envelope) if self.response_envelope else document
        try:
            tokens = msgspec.convert(held, Tokens, strict=False)  # Some send `expires_in` as text.
        except msgspec.ValidationError:
            tokens = None
        if response.status < 300 and tokens and re.fullmatch(r"[ -~]+", tokens.access_token):
            return tokens
        message = f"The authorisation server gave no token ({describe_failure(response)})"
        # Some servers report an error with status 200.
        if response.status in (400, 401) or (response.status == 200 and "error" in document):
            raise Declined("unavailable", message)
        raise unavailable(message, retryable=response.status == 429 or response.status >= 500)


async def fetch(http: HttpClient, method: str, url: str, **options: Any) -> Response:
    """One request to an authorisation server, with treq's `options`. Raises `unavailable`."""
    try:
        return await submit(
            http, method, url, timeout=REQUEST_SECONDS, limit=MAX_ANSWER_BYTES, headers=_HEADERS, **options
        )
    except (Disconnected, TooLong) as error:
        passing = not isinstance(error, Forbidden | TooLong)
        raise unavailable(f"An OAuth request failed: {error}", retryable=passing) from None


def read_object(response: Response) -> dict[str, Any]:
    """The JSON object in a response, or an empty one."""
    try:
        return json.decode(response.body, dict[str, Any])
    except ValueError:
        return {}


def describe_failure(response: Response) -> str:
    """The status and OAuth's error code. Free text could repeat a secret that we sent."""
    return f"HTTP {response.status}{error_code(read_object(response).get('error'))}"


def error_code(error: object) -> str:
    return f": {error}" if isinstance(error, str) and _ERROR_CODE.fullmatch(error) else ""


def _present(**fields: str | None) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value}
