"""One daemon that puts a person's coding agents and tools behind one address."""

__version__ = "0.1.0"
