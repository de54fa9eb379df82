"""`xwbridge device`: lends chosen commands, directories and MCP servers of this machine to a bridge."""
