"""What the store's clients send and receive."""

from typing import Annotated, Literal

from msgspec import Meta

from xwbridge.nodes.context.shapes import MediaType
from xwbridge.storage.objects import StoredObject
from xwbridge.wire.shapes import Strict, timestamp

URI_PREFIX = "store://default/"

Id = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$", max_length=64)]
Line = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f]+$", max_length=255)]


class Checksum(Strict, frozen=True):
    algorithm: Literal["sha256"]
    value: Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}$", max_length=64)]


class Declaration(Strict, frozen=True):
    content_type: MediaType
    filename: Line | None = None
    size: Annotated[int, Meta(ge=0)] | None = None
    checksum: Checksum | None = None
    idempotency_key: Annotated[Line | None, Meta(description="Repeat it to resume the same upload.")] = None


class OfUpload(Strict, frozen=True):
    upload_id: Id


class OfShare(Strict, frozen=True):
    share_id: Id


class OfObject(Strict, frozen=True):
    uri: Annotated[str, Meta(pattern=rf"^{URI_PREFIX}[A-Za-z0-9_-]{{22,64}}$")]

    @property
    def id(self) -> str:
        return self.uri.removeprefix(URI_PREFIX)


class Share(OfObject, frozen=True):
    ttl_sec: Annotated[int, Meta(gt=0)] | None = None


def descriptor(stored: StoredObject) -> dict[str, object]:
    """Of an object that is ready."""
    ready_at = timestamp(stored.ready_at or 0)
    fields = {
        "uri": URI_PREFIX + stored.id,
        "status": "ready",
        "contentType": stored.content_type,
        "size": stored.size,
        "owner": stored.owner,
        "createdAt": timestamp(stored.created_at),
        "updatedAt": ready_at,
        "readyAt": ready_at,
        "producer": stored.producer,
        "originCallId": stored.call_id,
        "filename": stored.filename,
        "checksum": stored.sha256 and Checksum("sha256", stored.sha256),
    }
    return {name: value for name, value in fields.items() if value is not None}
