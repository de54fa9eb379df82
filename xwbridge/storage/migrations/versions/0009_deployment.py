"""The jobs of the local executor."""

from alembic import op
from sqlalchemy import Column, LargeBinary, String

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "deployment", Column("id", String, primary_key=True), Column("body", LargeBinary, nullable=False)
    )
