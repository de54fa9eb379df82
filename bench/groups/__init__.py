"""A group is a module with `WORKLOADS`, perhaps `ROUNDS`, and `measure(run)`, which yields rows."""

from importlib import import_module

_NAMES = (
    "relay tools catalogue deltas mcp latency agents crowd idle workspace stored transfer devices replicas"
    " start"
)

ALL = {name: import_module(f"{__name__}.{name}") for name in _NAMES.split()}
