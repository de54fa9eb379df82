"""MCP servers as nodes: those at a URL, which clients mount, and those that the daemon runs."""
