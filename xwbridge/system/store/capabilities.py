"""Lets a device upload on its caller's behalf, for the length of one call:

    with capabilities.during_call(caller.owner, f"device:{id}", call_id, deadline) as upload:
        ...  # Send `upload` to the device as the call's `context.upload`, and await the result.

A call that uploads nothing never touches the database. So a capability lives in the memory of the replica
that sent the call, whose id is sealed in its token.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from secrets import token_urlsafe
from typing import Any

from xwbridge.access.vault import Vault
from xwbridge.storage import objects
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.system.store.shapes import Declaration
from xwbridge.system.store.uploads import Capability, Uploads
from xwbridge.tree.errors import HtbpError, NotDispatched, denied
from xwbridge.tree.replicas import Replicas
from xwbridge.tunables import Current
from xwbridge.wire.shapes import Shape, timestamp

FORWARD_SECONDS = 20

_PURPOSE = "upload capability"


class _Request(Shape, frozen=True):
    token: str
    declared: Declaration
    origin: str


class Capabilities:
    def __init__(
        self,
        clock: Any,
        database: Database,
        vault: Vault,
        replicas: Replicas,
        uploads: Uploads,
        tunables: Current,
    ) -> None:
        self._clock, self._database, self._vault = clock, database, vault
        self._replicas, self._uploads = replicas, uploads
        self._tunables = tunables
        self._live: dict[bytes, Capability] = {}
        replicas.offer("upload", _Request, self._create_here)

    @contextmanager
    def during_call(
        self, owner: str, producer: str, call_id: str, expires_at: float
    ) -> Iterator[dict[str, object]]:
        """Leaving ends the capability and its unfinished uploads. Finished objects stay."""
        token, limits = token_urlsafe(24), self._tunables()
        expires_at = min(expires_at, self._clock.seconds() + limits.upload_grant_ttl_sec)
        if mark := self._replicas.mark:
            token = self._vault.seal(_PURPOSE, mark + token)
        capability = self._live[_digest(token)] = Capability(owner, producer, call_id, expires_at)
        try:
            yield {
                "token": token,
                "expiresAt": timestamp(expires_at),
                "maxBytes": limits.max_call_upload_bytes,
                "maxObjects": limits.store_call_max_objects,
            }
        finally:
            del self._live[_digest(token)]
            if capability.used:
                ending = self._database.write(objects.end_uploads_of_call_txn, call_id)
                ending.addErrback(lambda failure: failure.trap(StorageFailure))  # They expire anyway.

    def check(self, token: str) -> None:
        """Raises `permission_denied`, if this replica can tell at once."""
        if not self._other_issuer(token):
            self._find(token)

    async def create_upload(self, token: str, declared: Declaration, origin: str) -> object:
        request = _Request(token, declared, origin)
        if not (issuer := self._other_issuer(token)):
            return await self._create_here(request)
        try:
            return await self._replicas.ask(issuer, "upload", request, FORWARD_SECONDS)
        except NotDispatched:
            raise _ended() from None

    async def _create_here(self, request: _Request) -> object:
        capability = self._find(request.token)
        capability.used = True
        return await self._uploads.create(request.declared, capability, request.origin)

    def _other_issuer(self, token: str) -> str | None:
        marked = self._vault.unseal(_PURPOSE, token, str)
        return self._replicas.other_in(marked) if marked else None

    def _find(self, token: str) -> Capability:
        capability = self._live.get(_digest(token))
        if capability is None or self._clock.seconds() >= capability.expires_at:
            raise _ended()
        return capability


def _ended() -> HtbpError:
    return denied("This upload capability is not valid, or its call has ended")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
