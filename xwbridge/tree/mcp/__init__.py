"""The tree as an MCP server: one tool for each command that the caller's key may use."""
