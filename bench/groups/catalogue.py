"""How the cost of a call and of a search grows with the number of tools."""

from collections.abc import AsyncIterator

from bench.groups.relay import drive
from bench.harness import CPU, Row, Run, upstream
from tests.support.daemon import ADMIN_KEY, Daemon

#: For each: the same work in a smaller catalogue, its size, and the target.
_SMALLER = {
    "call_50k_tools": ("call_10_tools", "10 tools", 2),
    "search_50k_tools": ("search", "4,000 tools", 12.5),
}
WORKLOADS = list(_SMALLER)


async def measure(run: Run) -> AsyncIterator[Row]:
    pairs = {name: run.sizes(_SMALLER[name][0], name) for name in run.wanted}
    with upstream("tool_load") as port, Daemon(run.directory) as daemon:
        names = {name for pair in pairs.values() for name in pair}
        options = "--upstream-port", port, "--admin-key", ADMIN_KEY, "--only", *names
        costs = drive("tool_load", daemon.port, daemon.process.pid, *options)
    for name, (small, large) in pairs.items():
        _, size, target = _SMALLER[name]
        yield Row(name, run.sizes(size, "50,000 tools")[1], costs[large], CPU, {size: costs[small]}, target)
