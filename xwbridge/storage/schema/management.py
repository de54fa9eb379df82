"""What an admin manages through `system/keys`, `system/config` and `system/storage`."""

from xwbridge.storage.schema.records import record_table

rings = record_table("rings")
settings = record_table("settings")
backends = record_table("backends")
