"""Sessions, their turns and their updates. Times are seconds since the epoch; blobs hold JSON."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, String, Table, text

from xwbridge.storage.schema import metadata

sessions = Table(
    "sessions",
    metadata,
    # Never reused, so a session that is closed and started again shares nothing with its past.
    Column("key", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("owner", String, nullable=False),
    # The client's id. Closing sets it to NULL, which frees it and marks the rest for removal.
    Column("id", String),
    Column("workspace", String, nullable=False),
    # Whether a turn has no result yet.
    Column("busy", Boolean, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("state", LargeBinary, nullable=False),
    Index("sessions_by_id", "owner", "id", unique=True),
    Index("sessions_by_workspace", "workspace"),
    Index("busy_sessions", "key", sqlite_where=text("busy"), postgresql_where=text("busy")),
)

turns = Table(
    "turns",
    metadata,
    Column("session", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("client_request_id", String),
    Column("request", LargeBinary, nullable=False),
    Index(
        "turns_by_client_request",
        "session",
        "client_request_id",
        sqlite_where=text("client_request_id IS NOT NULL"),
        postgresql_where=text("client_request_id IS NOT NULL"),
    ),
)

# Apart from `turns`, because changing a row would write its prompt a second time.
results = Table(
    "results",
    metadata,
    Column("session", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("result", LargeBinary, nullable=False),
)

# Not clustered by its key, so that the updates of one commit share pages.
updates = Table(
    "updates",
    metadata,
    Column("session", BigInteger, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)
