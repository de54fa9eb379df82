"""The `system/*` commands."""
