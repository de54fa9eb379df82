"""Messages and the connections that carry them. Nothing here knows of sessions or keys."""
