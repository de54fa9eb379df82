"""The tool tree, with tool_load.py, beside the one call that stock_relay.py can make."""

from collections.abc import AsyncIterator

from bench.groups.relay import PEAK_MIB, drive, drive_baseline
from bench.harness import CPU, Row, Run, limited, upstream
from tests.support import memory_mib
from tests.support.daemon import ADMIN_KEY, Daemon

TARGETS = {
    "call_http": 0.55,
    "call_mcp": 0.70,
    "call_through_mcp": 0.80,
    "call_large": 5,
    "help": 0.18,
    "tree": 2,
    "search": 4,
    "list_through_mcp": 5,
}
WORKLOADS = [*TARGETS, "tools_memory"]
ROUNDS = 3


async def measure(run: Run) -> AsyncIterator[Row]:
    names = [name for name in TARGETS if run.wants(name)] or list(TARGETS)
    with upstream("tool_load") as port:
        options = "--upstream-port", port, "--admin-key", ADMIN_KEY, "--only", *names
        baseline = drive_baseline("tool_load", port, "--baseline", *options)["call_http"]
        with Daemon(run.directory) as daemon:
            for name, cost in drive("tool_load", daemon.port, daemon.process.pid, *options).items():
                yield Row(name, "4,000 tools", cost, CPU, {"baseline": baseline}, TARGETS[name])
            peak = memory_mib(daemon.process.pid, "VmHWM")
            yield limited("tools_memory", "4,000 tools", peak, "MiB", PEAK_MIB)
