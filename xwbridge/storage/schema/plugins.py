"""Registered plugins."""

from xwbridge.storage.schema.records import record_table

plugins = record_table("plugins")
