"""Stored objects, the entries of contexts, and blobs that nothing refers to. Times are epoch seconds."""

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, LargeBinary, String, Table

from xwbridge.storage.schema import metadata

# Folders are found by range, which needs the order of code points.
_ORDERED = String().with_variant(String(collation="C"), "postgresql")

objects = Table(
    "objects",
    metadata,
    Column("id", _ORDERED, primary_key=True),
    Column("owner", String, nullable=False),
    Column("status", String, nullable=False),
    Column("content_type", String, nullable=False),
    Column("filename", String),
    Column("declared_size", BigInteger),
    Column("sha256", String),
    Column("idempotency_key", String),
    Column("producer", String),
    Column("call_id", String),
    # The most that may be uploaded; once ready, the size.
    Column("size", BigInteger, nullable=False),
    Column("backend", String, nullable=False),
    Column("blob", String),
    Column("created_at", Double, nullable=False),
    Column("upload_expires_at", Double, nullable=False),
    Column("ready_at", Double),
    Index("objects_by_owner", "owner", "status", "created_at", "id"),
    Index("objects_by_idempotency_key", "owner", "idempotency_key", unique=True),
    Index("objects_by_call", "call_id"),
    Index("objects_by_upload_expiry", "status", "upload_expires_at"),
)

shares = Table(
    "shares",
    metadata,
    Column("id", String, primary_key=True),
    Column("object", _ORDERED, ForeignKey("objects.id", ondelete="CASCADE"), nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("revoked", Boolean, nullable=False),
    Index("shares_by_object", "object"),
)

entries = Table(
    "entries",
    metadata,
    Column("shelf", String, primary_key=True),
    Column("path", _ORDERED, primary_key=True),
    Column("content_type", String, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("version", String, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("metadata", LargeBinary, nullable=False),
    # The path and the metadata's values, case-folded, for search.
    Column("words", String, nullable=False),
    Column("backend", String, nullable=False),
    Column("blob", String, nullable=False),
)

loose_blobs = Table(
    "loose_blobs",
    metadata,
    Column("key", String, primary_key=True),
    Column("backend", String, nullable=False),
    Column("delete_at", Double, nullable=False),
)
