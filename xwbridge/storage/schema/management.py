"""What an admin manages through `system/keys`, `system/config` and `system/storage`."""

from sqlalchemy import Column, String, Table

from xwbridge.storage.schema import metadata
from xwbridge.storage.schema.records import record_table

rings = record_table("rings")
settings = record_table("settings")
backends = record_table("backends")

placed_folders = Table(
    "placed_folders",
    metadata,
    Column("folder", String().with_variant(String(collation="C"), "postgresql"), primary_key=True),
    Column("backend", String, primary_key=True),
)
