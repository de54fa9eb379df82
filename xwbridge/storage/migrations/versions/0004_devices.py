"""Devices' sightings and their mailbox."""

from alembic import op
from sqlalchemy import Column, Double, Integer, LargeBinary, String

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "sightings", Column("device_id", String, primary_key=True), Column("seen_at", Double, nullable=False)
    )
    op.create_table(
        "operations",
        Column("id", String, primary_key=True),
        Column("revision", Integer, nullable=False),
        Column("device_id", String, nullable=False),
        Column("device_key_id", String, nullable=False),
        Column("mount_path", String, nullable=False),
        Column("target_path", String, nullable=False),
        Column("path", String, nullable=False),
        Column("caller_key_id", String, nullable=False),
        Column("owner", String, nullable=False),
        Column("trace_id", String, nullable=False),
        Column("idempotency", String),
        Column("state", String, nullable=False),
        Column("attempt", Integer, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("lease_id", String),
        Column("lease_until", Double),
        Column("cancel_requested_at", Double),
        Column("terminal_at", Double),
        Column("fingerprint", LargeBinary),
        Column("arguments", LargeBinary),
        Column("outcome", LargeBinary),
    )
    op.create_index("operations_open", "operations", ["device_id", "terminal_at", "created_at"])
    op.create_index("operations_by_device", "operations", ["device_id", "created_at", "id"])
    op.create_index("operations_by_end", "operations", ["terminal_at", "expires_at"])
    op.create_index("operations_by_idempotency", "operations", ["idempotency"], unique=True)
