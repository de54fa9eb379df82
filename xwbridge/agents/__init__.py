"""Sessions, turns, approvals and workspaces, and the interface that a provider implements."""
