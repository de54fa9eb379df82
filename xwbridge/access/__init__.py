"""Keys, scopes, secrets and signed tokens."""
