"""An upload, from its declaration to a ready object."""

from secrets import token_urlsafe
from typing import Any

from attrs import define, evolve
from sqlalchemy import Connection
from twisted.internet.defer import Deferred

from xwbridge.access.keys import Key
from xwbridge.access.vault import Vault
from xwbridge.storage import objects
from xwbridge.storage.backends import Backends
from xwbridge.storage.blobs_spool import Spool
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.objects import StoredObject
from xwbridge.system.store.shapes import URI_PREFIX, Declaration, descriptor
from xwbridge.tree.errors import HtbpError, conflict, denied, not_found
from xwbridge.tunables import Current, Tunables
from xwbridge.wire.shapes import Shape, timestamp

TOKEN_HEADER = "x-tb-store-upload"
#: An upload that began in time may go on for this long.
GRACE_SECONDS = 6 * 3600


@define
class Capability:
    owner: str
    producer: str
    #: Ours, and never reused.
    call_id: str
    expires_at: float
    used: bool = False


class Ticket(Shape, frozen=True, array_like=True):
    """What an upload's token holds: enough to judge a PUT by its head, without the database."""

    id: str
    owner: str
    #: Whose share of the uploads in progress it uses.
    account: str
    max_bytes: int
    declared_size: int | None
    hashed: bool

    def check_size(self, size: int, *, whole: bool) -> None:
        if size > self.max_bytes:
            raise _too_large(self.max_bytes)
        declared = self.declared_size
        if declared is not None and (size > declared or (whole and size < declared)):
            raise conflict(f"The body is not the {declared} bytes that were declared")


class Uploads:
    def __init__(
        self, clock: Any, database: Database, backends: Backends, vault: Vault, tunables: Current
    ) -> None:
        self._clock, self._database, self._backends = clock, database, backends
        self._vault, self._tunables = vault, tunables

    async def create(self, declared: Declaration, uploader: Key | Capability, origin: str) -> object:
        self._database.require_room()
        new = self._new_object(declared, uploader)
        stored = await self._database.write(_create_txn, new, self._tunables())
        now = self._clock.seconds()
        expires_at = stored.upload_expires_at if stored.status == "pending" else new.upload_expires_at
        max_bytes = stored.size if stored.status == "pending" else max(new.size, stored.size)
        account = uploader.account if isinstance(uploader, Key) else uploader.owner
        ticket = Ticket(
            stored.id, stored.owner, account, max_bytes, stored.declared_size, bool(stored.sha256)
        )
        token = self._vault.seal("upload", ticket, expires_at - now)
        grant = {
            "uploadId": stored.id,
            "objectUri": URI_PREFIX + stored.id,
            "transport": "relay",
            "method": "PUT",
            "url": f"{origin}/~store/uploads/{stored.id}",
            "headers": {TOKEN_HEADER: token},
            "uploadToken": token,
            "maxBytes": max_bytes,
            "expiresAt": timestamp(expires_at),
        }
        if stored.status == "ready":
            return grant | {"alreadyCompleted": True, "descriptor": descriptor(stored)}
        return grant

    def ticket(self, token: str, upload_id: str | None = None) -> Ticket:
        ticket = self._vault.unseal("upload", token, Ticket)
        if ticket is None or upload_id not in (None, ticket.id):
            raise denied(f"Send this upload's token, before it expires, in the header `{TOKEN_HEADER}`")
        return ticket

    async def session(self, ticket: Ticket) -> StoredObject:
        """The upload, if it is pending or ready."""
        stored = await self._database.read(objects.get_txn, ticket.id)
        if stored is None or stored.status == "ended":
            raise denied("This upload has ended; create another")
        return stored

    async def store(self, ticket: Ticket, spool: Spool) -> object:
        """Make the object from a whole body, unless it was made already."""
        stored = await self.session(ticket)
        if stored.status == "ready":
            return descriptor(stored)
        file = await spool.finish()
        try:
            ticket.check_size(spool.size, whole=True)
            if spool.sha256 != stored.sha256:
                raise conflict("The body does not have the checksum that was declared")
        except HtbpError:
            await self.end(ticket.id)
            raise

        def make_ready_txn(connection: Connection, keys: list[str]) -> StoredObject:
            return objects.make_ready_txn(connection, stored, keys[0], spool.size, self._clock.seconds())

        try:
            return descriptor(await self._backends.commit(stored.backend, [file], make_ready_txn))
        except objects.UploadClosed:
            return descriptor(await self.session(ticket))

    async def complete(self, owner: str, upload_id: str) -> object:
        stored = await self._owned(owner, upload_id)
        if stored.status != "ready":
            raise conflict("No bytes have been stored for this upload; PUT them to its `url`")
        return descriptor(stored)

    async def abort(self, owner: str, upload_id: str) -> None:
        await self._owned(owner, upload_id)
        if (stored := await self.end(upload_id)) and stored.status == "ready":
            raise conflict("This upload is complete; use `delete` to remove its object")

    async def end(self, upload_id: str) -> StoredObject | None:
        return await self._database.write(objects.end_upload_txn, upload_id)

    def clean_up(self) -> Deferred[Any]:
        now = self._clock.seconds()
        cleaning = self._database.write(objects.clean_up_txn, now, now - GRACE_SECONDS)
        return cleaning.addErrback(lambda failure: failure.trap(StorageFailure))  # It has been logged.

    async def _owned(self, owner: str, upload_id: str) -> StoredObject:
        stored = await self._database.read(objects.get_txn, upload_id)
        if stored is None or stored.owner != owner:
            raise not_found("There is no such upload")
        return stored

    def _new_object(self, declared: Declaration, uploader: Key | Capability) -> StoredObject:
        now, key, limits = self._clock.seconds(), declared.idempotency_key, self._tunables()
        new = StoredObject(
            id=token_urlsafe(18),
            owner=uploader.owner,
            content_type=declared.content_type.strip(),
            filename=declared.filename,
            declared_size=declared.size,
            sha256=declared.checksum.value.lower() if declared.checksum else None,
            idempotency_key=key,
            size=limits.max_upload_bytes,
            backend=self._backends.active,
            created_at=now,
            upload_expires_at=now + limits.store_upload_ttl_sec,
        )
        if isinstance(uploader, Key):
            return new
        if not limits.lets_calls_upload(new.content_type):
            raise denied("A call may not upload this content type; see `storeCallAllowedContentTypes`")
        return evolve(
            new,
            size=limits.max_call_upload_bytes,
            producer=uploader.producer,
            call_id=uploader.call_id,
            # Or a device could learn of its caller's other objects by guessing their keys.
            idempotency_key=key and f"{uploader.call_id}\n{key}",
            upload_expires_at=min(new.upload_expires_at, uploader.expires_at),
        )


def _create_txn(connection: Connection, new: StoredObject, limits: Tunables) -> StoredObject:
    if earlier := objects.earlier_attempt_txn(connection, new):
        if earlier.declaration != new.declaration:
            raise conflict("This `idempotencyKey` was used for an upload with another declaration")
        return earlier
    if new.call_id:
        count, size = objects.call_usage_txn(connection, new.call_id)
        if count >= limits.store_call_max_objects or size >= limits.store_call_max_bytes:
            most = f"{limits.store_call_max_objects} objects and {limits.store_call_max_bytes} bytes"
            raise HtbpError("rate_limited", f"One call may upload at most {most}")
        new = evolve(new, size=min(new.size, limits.store_call_max_bytes - size))
    if (new.declared_size or 0) > new.size:
        raise _too_large(new.size)
    objects.insert_txn(connection, new)
    return new


def _too_large(max_bytes: int) -> HtbpError:
    return HtbpError("rate_limited", f"The object is over the limit of {max_bytes} bytes")
