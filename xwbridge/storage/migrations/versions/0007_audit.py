"""The audit trail."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "audit",
        Column("key", BigInteger, primary_key=True, autoincrement=False),
        Column("changes", Boolean, nullable=False),
        Column("size", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("audit_by_kind", "audit", ["changes", "key", "size"])
