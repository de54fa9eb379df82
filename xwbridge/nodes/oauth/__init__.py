"""OAuth that the daemon hosts for its nodes: the authorisation code flow with PKCE, and refresh."""
