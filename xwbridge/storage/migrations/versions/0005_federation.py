"""Hosts allowed as remotes."""

from alembic import op
from sqlalchemy import Column, LargeBinary, String

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "remote_hosts", Column("id", String, primary_key=True), Column("body", LargeBinary, nullable=False)
    )
