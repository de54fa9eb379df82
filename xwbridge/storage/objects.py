"""The store's rows: objects, from the declaration of an upload on, and their shares."""

from typing import Literal

from attrs import asdict, evolve, frozen
from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, tuple_, update

from xwbridge.storage.backends import release_txn
from xwbridge.storage.schema.files import objects, shares

_BY_ID = select(objects).where(objects.c.id == bindparam("id"))
_END = update(objects).values(status="ended", idempotency_key=None).where(objects.c.status == "pending")


class UploadClosed(Exception):
    """The upload was finished, ended or cleaned up meanwhile."""


@frozen(kw_only=True)
class StoredObject:
    id: str
    owner: str
    #: An upload is pending until it is ready or has ended without an object.
    status: Literal["pending", "ready", "ended"] = "pending"
    content_type: str
    filename: str | None
    declared_size: int | None
    sha256: str | None
    idempotency_key: str | None
    producer: str | None = None
    call_id: str | None = None
    #: The most that may be uploaded; once ready, the size.
    size: int
    backend: str
    blob: str | None = None
    created_at: float
    upload_expires_at: float
    ready_at: float | None = None

    @property
    def declaration(self) -> tuple[object, ...]:
        return self.content_type, self.filename, self.declared_size, self.sha256


def get_txn(connection: Connection, object_id: str) -> StoredObject | None:
    row = connection.execute(_BY_ID, {"id": object_id}).mappings().first()
    return StoredObject(**row) if row else None


def _where(connection: Connection, *which: ColumnElement[bool], limit: int = 1) -> list[StoredObject]:
    query = select(objects).where(*which).order_by(objects.c.created_at.desc(), objects.c.id.desc())
    return [StoredObject(**row) for row in connection.execute(query.limit(limit)).mappings()]


def earlier_attempt_txn(connection: Connection, new: StoredObject) -> StoredObject | None:
    """The object or live upload that has the idempotency key of `new`."""
    if new.idempotency_key is None:
        return None
    same_key = (objects.c.owner == new.owner) & (objects.c.idempotency_key == new.idempotency_key)
    connection.execute(_END.where(same_key, objects.c.upload_expires_at <= new.created_at))
    earlier = connection.scalar(select(objects.c.id).where(same_key))
    return get_txn(connection, earlier) if earlier else None


def call_usage_txn(connection: Connection, call_id: str) -> tuple[int, int]:
    """How many objects and bytes a device call has stored or may still store."""
    sizes = func.coalesce(objects.c.declared_size, objects.c.size)
    usage = select(func.count(), func.coalesce(func.sum(sizes), 0))
    count, size = connection.execute(
        usage.where(objects.c.call_id == call_id, objects.c.status != "ended")
    ).one()
    return count, int(size)


def insert_txn(connection: Connection, new: StoredObject) -> None:
    connection.execute(insert(objects), asdict(new))


def make_ready_txn(
    connection: Connection, pending: StoredObject, blob: str, size: int, now: float
) -> StoredObject:
    """Raises `UploadClosed`."""
    ready = evolve(pending, status="ready", blob=blob, size=size, ready_at=now)
    still_pending = update(objects).where(objects.c.id == pending.id, objects.c.status == "pending")
    if not connection.execute(still_pending, asdict(ready)).rowcount:
        raise UploadClosed
    return ready


def end_upload_txn(connection: Connection, object_id: str) -> StoredObject | None:
    """The object as it is afterwards. One that is ready stays so."""
    connection.execute(_END.where(objects.c.id == object_id))
    return get_txn(connection, object_id)


def end_uploads_of_call_txn(connection: Connection, call_id: str) -> None:
    connection.execute(_END.where(objects.c.call_id == call_id))


def list_txn(
    connection: Connection, owner: str, before: tuple[float, str] | None, limit: int
) -> list[StoredObject]:
    """Newest first."""
    older = [tuple_(objects.c.created_at, objects.c.id) < before] if before else []
    return _where(connection, _ready_for(owner), *older, limit=limit)


def delete_txn(connection: Connection, owner: str, object_id: str) -> bool:
    removal = delete(objects).where(objects.c.id == object_id, _ready_for(owner))
    blobs = connection.execute(removal.returning(objects.c.backend, objects.c.blob))
    return bool(release_txn(connection, blobs.all()))


def delete_some_txn(connection: Connection, owner: str, limit: int) -> bool:
    """True while the owner may have more."""
    found = _where(connection, _ready_for(owner), limit=limit)
    for stored in found:
        delete_txn(connection, owner, stored.id)
    return len(found) == limit


def share_txn(connection: Connection, owner: str, object_id: str, share_id: str, expires_at: float) -> bool:
    found = _where(connection, objects.c.id == object_id, _ready_for(owner))
    if found:
        connection.execute(
            insert(shares), {"id": share_id, "object": object_id, "expires_at": expires_at, "revoked": False}
        )
    return bool(found)


def shared_txn(connection: Connection, share_id: str) -> StoredObject | None:
    object_id = connection.scalar(select(shares.c.object).where(shares.c.id == share_id, ~shares.c.revoked))
    return get_txn(connection, object_id) if object_id else None


def revoke_share_txn(connection: Connection, owner: str, share_id: str) -> bool:
    """False unless the share is the owner's. Its row stays until it expires, so this can be repeated."""
    share = select(objects.c.owner).select_from(shares.join(objects)).where(shares.c.id == share_id)
    if connection.scalar(share) != owner:
        return False
    connection.execute(update(shares).where(shares.c.id == share_id).values(revoked=True))
    return True


def clean_up_txn(connection: Connection, now: float, uploads_before: float) -> None:
    connection.execute(delete(shares).where(shares.c.expires_at <= now))
    unfinished = objects.c.status.in_(("pending", "ended"))
    connection.execute(delete(objects).where(unfinished, objects.c.upload_expires_at <= uploads_before))


def _ready_for(owner: str) -> ColumnElement[bool]:
    return (objects.c.owner == owner) & (objects.c.status == "ready")
