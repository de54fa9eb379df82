"""One daemon that puts a person's coding agents and tools behind one address."""

import gc

__version__ = "0.1.0"

# At the default of 700 the collector runs within each batch of turns.
gc.set_threshold(20_000)
