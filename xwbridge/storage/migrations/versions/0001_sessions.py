"""Sessions, turns, results and updates."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, String, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sessions",
        Column("key", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        Column("owner", String, nullable=False),
        Column("id", String),
        Column("workspace", String, nullable=False),
        Column("busy", Boolean, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("state", LargeBinary, nullable=False),
    )
    op.create_index("sessions_by_id", "sessions", ["owner", "id"], unique=True)
    op.create_index("sessions_by_workspace", "sessions", ["workspace"])
    op.create_index(
        "busy_sessions", "sessions", ["key"], sqlite_where=text("busy"), postgresql_where=text("busy")
    )
    op.create_table(
        "turns",
        Column("session", BigInteger, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("client_request_id", String),
        Column("request", LargeBinary, nullable=False),
    )
    named = text("client_request_id IS NOT NULL")
    op.create_index(
        "turns_by_client_request",
        "turns",
        ["session", "client_request_id"],
        sqlite_where=named,
        postgresql_where=named,
    )
    op.create_table(
        "results",
        Column("session", BigInteger, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("result", LargeBinary, nullable=False),
    )
    op.create_table(
        "updates",
        Column("session", BigInteger, primary_key=True),
        Column("seq", BigInteger, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
