"""Lends the tool tree to agents: each conversation gets a key of its own, made from its caller's."""
