"""The audit trail. A row holds a batch of entries, since a row for each would cost more than all the rest."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Table

from xwbridge.storage.schema import metadata

audit = Table(
    "audit",
    metadata,
    # The millisecond of the write, shifted left, plus random bits that keep replicas apart.
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    # A row holds only changes, or none.
    Column("changes", Boolean, nullable=False),
    Column("size", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("audit_by_kind", "changes", "key", "size"),
)
