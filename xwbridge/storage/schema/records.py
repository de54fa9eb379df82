"""Tables that the daemon also holds in memory. Each row is an id and a JSON document."""

from sqlalchemy import Column, LargeBinary, String, Table

from xwbridge.storage.schema import metadata


def record_table(name: str) -> Table:
    return Table(
        name, metadata, Column("id", String, primary_key=True), Column("body", LargeBinary, nullable=False)
    )


keys = record_table("keys")
secrets = record_table("secrets")
nodes = record_table("nodes")
notes = record_table("notes")
feedback = record_table("feedback")
