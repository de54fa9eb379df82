"""Replicas, their claims and their news."""

from alembic import op
from sqlalchemy import BigInteger, Column, ForeignKey, LargeBinary, String

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "replicas",
        Column("id", String, primary_key=True),
        Column("url", String, nullable=False),
        Column("public_key", LargeBinary, nullable=False),
        Column("beats", BigInteger, nullable=False),
        Column("position", BigInteger, nullable=False),
    )
    op.create_table(
        "claims",
        Column("name", String, primary_key=True),
        Column("replica", String, ForeignKey("replicas.id", ondelete="CASCADE"), nullable=False),
    )
    op.create_index("claims_by_replica", "claims", ["replica"])
    op.create_table(
        "news",
        Column("position", BigInteger, primary_key=True, autoincrement=False),
        Column("topic", String, nullable=False),
        Column("id", String),
    )
