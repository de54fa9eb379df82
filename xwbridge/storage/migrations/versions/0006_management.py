"""The instance's keys, its settings and its storage back ends."""

from alembic import op
from sqlalchemy import Column, LargeBinary, String

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name in ("rings", "settings", "backends"):
        op.create_table(
            name, Column("id", String, primary_key=True), Column("body", LargeBinary, nullable=False)
        )
    op.create_table(
        "placed_folders",
        Column("folder", String().with_variant(String(collation="C"), "postgresql"), primary_key=True),
        Column("backend", String, primary_key=True),
    )
