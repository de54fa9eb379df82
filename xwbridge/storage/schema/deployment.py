"""What `system/deployment` wants of the local executor, and has heard from it."""

from xwbridge.storage.schema.records import record_table

deployment = record_table("deployment")
