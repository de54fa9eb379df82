"""Grants: the tokens that a node holds, kept among the encrypted secrets.

A server that sees a code or a refresh token twice revokes the grant. So of several replicas, the one that
deletes the pending record redeems the code, and only the one that owns the grant's name refreshes it.
"""

import hashlib
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from msgspec.structs import replace
from twisted.internet.defer import Deferred

from xwbridge.access.secrets import Secrets
from xwbridge.access.vault import Vault
from xwbridge.nodes.oauth.client import Declined, OAuthClient, Tokens, error_code
from xwbridge.storage.database import StorageFailure
from xwbridge.tree.commands import Call
from xwbridge.tree.errors import HtbpError, invalid, unavailable
from xwbridge.tree.node import Node
from xwbridge.tree.replicas import Replicas
from xwbridge.wire import json
from xwbridge.wire.http import HttpClient
from xwbridge.wire.shapes import Shape
from xwbridge.wire.waiting import Latch

CALLBACK_PATH = "/~oauth/callback"
STATE_SECONDS = 600
EARLY_REFRESH_SECONDS = 60
FORWARD_SECONDS = 30

_STATE = "oauth state"


class _Record(Shape, frozen=True):
    #: Names one version of the node, so that no token ever reaches the server of a later one.
    version: str
    client: OAuthClient


class _Pending(_Record, frozen=True):
    nonce: str
    verifier: str
    redirect_uri: str


class _Granted(_Record, frozen=True):
    access_token: str
    refresh_token: str | None
    expires_at: float | None
    #: The challenge with which the server turned down a good token. Only a person can then help.
    demand: str | None = None


class _Renewal(Shape, frozen=True):
    path: str
    #: The access token that is to be replaced.
    outdated: str


R = TypeVar("R", bound=_Record)


class Grants:
    """Makes each node's `Grant`, and leads callbacks to it."""

    def __init__(self, clock: Any, stored: Secrets, vault: Vault, replicas: Replicas) -> None:
        self.clock, self.stored, self.vault, self.replicas = clock, stored, vault, replicas
        self.started: dict[str, Grant] = {}
        replicas.offer("refresh", _Renewal, self._refresh_for_replica)

    async def finish(self, state: str, code: str, error: str, issuer: str | None) -> str:
        """Take a callback's parameters, and return the path that is now authorised. Raises `HtbpError`."""
        path, nonce = self.vault.unseal(_STATE, state, tuple[str, str]) or ("", "")
        if path not in self.started:
            raise _stale_link()
        await self.started[path].finish(nonce, code, error, issuer)
        return path

    async def _refresh_for_replica(self, renewal: _Renewal) -> None:
        if renewal.path not in self.started:
            raise unavailable("The node was changed meanwhile", retryable=True)
        await self.started[renewal.path].refresh(renewal.outdated)


class Grant:
    """One node's tokens. Call `start`, `close` and `retire` from the handler's methods of those names.

    `client_secret` looks up the secret of a client that was registered by hand, so it may be rotated.
    """

    def __init__(
        self, grants: Grants, node: Node, http: HttpClient, client_secret: Callable[[], str] | None = None
    ) -> None:
        self._grants, self._http, self._client_secret = grants, http, client_secret
        self._path, self._version = node.path, hashlib.sha256(json.encode(node)).hexdigest()
        self._granted_name, self._pending_name = f"oauth:{node.path}", f"oauth-pending:{node.path}"
        self._refreshing: Latch[BaseException | None] | None = None
        self._retired = False
        #: A refresh token that is spent, and what it gave, until that is stored.
        self._unsaved: tuple[str, _Granted] | None = None

    def start(self, on_granted: Callable[[], None]) -> None:
        """`on_granted` hears of each completed authorisation."""
        self._grants.started[self._path], self._on_granted = self, on_granted

    def close(self) -> None:
        if self._grants.started.get(self._path) is self:
            del self._grants.started[self._path]

    async def retire(self) -> None:
        self._retired = True
        self._grants.replicas.cluster.release(self._granted_name)
        for name in (self._granted_name, self._pending_name):
            await self._grants.stored.change(name, partial(self._unless_ours, name))

    @property
    def scope(self) -> str:
        """What the present grant was asked for."""
        granted = self._load(self._granted_name, _Granted)
        return (granted.client.scope or "") if granted else ""

    @property
    def demand(self) -> str | None:
        granted = self._load(self._granted_name, _Granted)
        return granted.demand if granted else None

    async def note_demand(self, challenge: str) -> None:
        """The server has turned down a good token, so the next `authorize` asks a person."""
        with suppress(StorageFailure):  # The next call meets the same challenge.
            await self._amend(lambda granted: replace(granted, demand=challenge))

    async def token(self, rejected: str | None = None) -> str:
        """The access token, refreshed if it is about to expire or is the `rejected` one.

        Raises `unavailable`, saying what to do.
        """
        granted = self._granted()
        left = None if granted.expires_at is None else granted.expires_at - self._grants.clock.seconds()
        usable = granted.access_token != rejected and (left is None or left > 0)
        if usable and (left is None or left > EARLY_REFRESH_SECONDS):
            return granted.access_token
        try:
            await self.refresh(granted.access_token)
        except HtbpError:
            if not usable:
                raise
        return self._granted().access_token

    async def authorize(
        self, redirect_uri: str | None, call: Call, find_client: Callable[[str], Awaitable[OAuthClient]]
    ) -> dict[str, str]:
        """The answer to `~authorize`. `find_client` is given the redirect URI, if a person is needed."""
        if redirect_uri is not None and not _is_loopback(redirect_uri):
            raise invalid("`redirectUri` must be an http URL on 127.0.0.1, [::1] or localhost")
        if await self._is_renewable():
            return {"status": "authorized"}
        redirect_uri = redirect_uri or call.base_url() + CALLBACK_PATH
        client = await find_client(redirect_uri)
        nonce, verifier = secrets.token_urlsafe(16), secrets.token_urlsafe(48)
        await self._save(self._pending_name, _Pending(self._version, client, nonce, verifier, redirect_uri))
        state = self._grants.vault.seal(_STATE, (self._path, nonce), STATE_SECONDS)
        return {"status": "redirect", "authorizationUrl": client.link(redirect_uri, state, verifier)}

    async def finish(self, nonce: str, code: str, error: str, issuer: str | None) -> None:
        pending = await self._take_pending(nonce, issuer)
        if error or not code:
            raise invalid(f"The authorisation server refused{error_code(error)}")
        client = pending.client
        tokens = await self._complete(client).redeem(self._http, code, pending.redirect_uri, pending.verifier)
        await self._save(self._granted_name, self._record(client, tokens, None))
        self._on_granted()

    async def refresh(self, outdated: str) -> None:
        """Replace this access token. Shared and never cancelled: a refresh token may be good only once."""
        if (refreshing := self._refreshing) is None:
            refreshing = self._refreshing = Latch()
            renewal = Deferred.fromCoroutine(self._have_renewed(outdated))
            renewal.addErrback(lambda failure: failure.value).addCallback(refreshing.fire)
        if problem := await refreshing.wait():
            raise problem

    async def _take_pending(self, nonce: str, issuer: str | None) -> _Pending:
        taken: list[_Pending] = []

        def take() -> None:
            pending = self._load(self._pending_name, _Pending)
            if pending is None or pending.nonce != nonce:
                raise _stale_link()
            client = pending.client
            if client.issuer and issuer != client.issuer and (issuer is not None or client.names_issuer):
                raise invalid("This answer is not from the authorisation server that was asked")
            taken.append(pending)

        await self._grants.stored.change(self._pending_name, take)
        return taken[-1]

    async def _is_renewable(self) -> bool:
        if self.demand is not None:
            return False
        try:
            await self.refresh(self._granted().access_token)
        except HtbpError as error:
            if error.retryable:
                raise
            return False
        return True

    async def _have_renewed(self, outdated: str) -> None:
        replicas = self._grants.replicas
        try:
            owner = await replicas.cluster.claim(self._granted_name)
            if owner != replicas.cluster.id:
                await replicas.ask(owner, "refresh", _Renewal(self._path, outdated), FORWARD_SECONDS)
                await self._amend(lambda granted: granted)  # To read what the owner has stored.
            elif (granted := self._granted()).access_token == outdated:
                await self._renew(granted)
        except StorageFailure as failure:
            raise unavailable(f"This node's OAuth grant was not renewed: {failure}", retryable=True) from None
        finally:
            self._refreshing = None

    async def _renew(self, old: _Granted) -> None:
        if not (spent := old.refresh_token):
            raise self.needs_a_person("has expired")
        if self._unsaved is None or self._unsaved[0] != spent:
            try:
                tokens = await self._complete(old.client).refresh(self._http, spent)
            except Declined as refusal:
                raise self.needs_a_person(f"cannot be renewed. {refusal}") from None
            self._unsaved = spent, self._record(old.client, tokens, spent)
        new = self._unsaved[1]
        # Unless a person has authorised the node again meanwhile.
        await self._amend(
            lambda now: replace(new, demand=now.demand) if now.access_token == old.access_token else now
        )
        self._unsaved = None

    async def _amend(self, edit: Callable[[_Granted], _Granted]) -> None:
        await self._grants.stored.change(
            self._granted_name, lambda: json.encode(edit(self._granted())).decode()
        )

    def _record(self, client: OAuthClient, tokens: Tokens, old_refresh_token: str | None) -> _Granted:
        expires_at = self._grants.clock.seconds() + tokens.expires_in if tokens.expires_in else None
        refresh_token = tokens.refresh_token or old_refresh_token
        return _Granted(self._version, client, tokens.access_token, refresh_token, expires_at)

    def _unless_ours(self, name: str) -> str | None:
        """A replica that hears of a change late must not delete what the node's next version has stored."""
        return None if self._load(name, _Record) else self._grants.stored.get(name)

    def _complete(self, client: OAuthClient) -> OAuthClient:
        return replace(client, client_secret=self._client_secret()) if self._client_secret else client

    def _granted(self) -> _Granted:
        if granted := self._load(self._granted_name, _Granted):
            return granted
        raise self.needs_a_person("is missing")

    def _load(self, name: str, shape: type[R]) -> R | None:
        text = self._grants.stored.get(name)
        record = json.decode(text.encode(), shape) if text else None
        return record if record and record.version == self._version else None

    async def _save(self, name: str, record: _Record) -> None:
        if self._retired:
            raise invalid("The node was changed meanwhile; authorise it again")
        await self._grants.stored.set(name, json.encode(record).decode())

    def needs_a_person(self, why: str) -> HtbpError:
        return unavailable(f"This node's OAuth grant {why}. To sign in, POST /{self._path}/~authorize")


def _stale_link() -> HtbpError:
    return invalid("This sign-in link has expired, was used, or was replaced by a newer one")


def _is_loopback(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    plain = url.isprintable() and "@" not in parts.netloc and not parts.fragment
    return plain and parts.scheme in ("http", "https") and parts.hostname in ("127.0.0.1", "::1", "localhost")
