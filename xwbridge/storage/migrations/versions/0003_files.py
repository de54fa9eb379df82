"""Stored objects, shares, the entries of contexts, loose blobs and plugins."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, LargeBinary, String

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    ordered = String().with_variant(String(collation="C"), "postgresql")
    op.create_table(
        "objects",
        Column("id", ordered, primary_key=True),
        Column("owner", String, nullable=False),
        Column("status", String, nullable=False),
        Column("content_type", String, nullable=False),
        Column("filename", String),
        Column("declared_size", BigInteger),
        Column("sha256", String),
        Column("idempotency_key", String),
        Column("producer", String),
        Column("call_id", String),
        Column("size", BigInteger, nullable=False),
        Column("backend", String, nullable=False),
        Column("blob", String),
        Column("created_at", Double, nullable=False),
        Column("upload_expires_at", Double, nullable=False),
        Column("ready_at", Double),
    )
    op.create_index("objects_by_owner", "objects", ["owner", "status", "created_at", "id"])
    op.create_index("objects_by_idempotency_key", "objects", ["owner", "idempotency_key"], unique=True)
    op.create_index("objects_by_call", "objects", ["call_id"])
    op.create_index("objects_by_upload_expiry", "objects", ["status", "upload_expires_at"])
    op.create_table(
        "shares",
        Column("id", String, primary_key=True),
        Column("object", ordered, ForeignKey("objects.id", ondelete="CASCADE"), nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("revoked", Boolean, nullable=False),
    )
    op.create_index("shares_by_object", "shares", ["object"])
    op.create_table(
        "entries",
        Column("shelf", String, primary_key=True),
        Column("path", ordered, primary_key=True),
        Column("content_type", String, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("version", String, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("metadata", LargeBinary, nullable=False),
        Column("words", String, nullable=False),
        Column("backend", String, nullable=False),
        Column("blob", String, nullable=False),
    )
    op.create_table(
        "loose_blobs",
        Column("key", String, primary_key=True),
        Column("backend", String, nullable=False),
        Column("delete_at", Double, nullable=False),
    )
    op.create_table(
        "plugins", Column("id", String, primary_key=True), Column("body", LargeBinary, nullable=False)
    )
