"""When devices were last seen, and the operations queued for them. Times are epoch seconds."""

from sqlalchemy import Column, Double, Index, Integer, LargeBinary, String, Table

from xwbridge.storage.schema import metadata

sightings = Table(
    "sightings",
    metadata,
    Column("device_id", String, primary_key=True),
    Column("seen_at", Double, nullable=False),
)

operations = Table(
    "operations",
    metadata,
    Column("id", String, primary_key=True),
    # Rises with each change, which is made only if it has not risen meanwhile.
    Column("revision", Integer, nullable=False),
    Column("device_id", String, nullable=False),
    Column("device_key_id", String, nullable=False),
    Column("mount_path", String, nullable=False),
    Column("target_path", String, nullable=False),
    Column("path", String, nullable=False),
    Column("caller_key_id", String, nullable=False),
    Column("owner", String, nullable=False),
    Column("trace_id", String, nullable=False),
    # A hash of the idempotency key and its scope.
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
    # These three are encrypted.
    Column("fingerprint", LargeBinary),
    Column("arguments", LargeBinary),
    Column("outcome", LargeBinary),
    Index("operations_open", "device_id", "terminal_at", "created_at"),
    Index("operations_by_device", "device_id", "created_at", "id"),
    Index("operations_by_end", "terminal_at", "expires_at"),
    Index("operations_by_idempotency", "idempotency", unique=True),
)
