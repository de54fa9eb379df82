"""Keys, secrets, nodes, notes and feedback."""

from alembic import op
from sqlalchemy import Column, LargeBinary, String

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for name in ("keys", "secrets", "nodes", "notes", "feedback"):
        op.create_table(
            name, Column("id", String, primary_key=True), Column("body", LargeBinary, nullable=False)
        )
