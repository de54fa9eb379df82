"""Hosts that an admin has allowed as remotes."""

from xwbridge.storage.schema.records import record_table

remote_hosts = record_table("remote_hosts")
