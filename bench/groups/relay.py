"""The app's methods, with relay_load.py, beside stock_relay.py."""

from collections.abc import AsyncIterator

from bench.harness import (
    CPU,
    Row,
    Run,
    adapter_at,
    floor_relay,
    json_lines,
    limited,
    module,
    serving,
    upstream,
)
from tests.support import free_port, memory_mib
from tests.support.daemon import APP_KEY, Daemon

TARGETS = {
    "short_turn": 1.00,
    "sse_turn": 0.45,
    "paced_delta": 0.37,
    "burst_delta": 0.28,
    "large_prompt_mib": 0.55,
    "routing_ws": 0.48,
    "capabilities_ws": 0.45,
    "connect_and_call": 0.50,
    "capabilities_http": 0.35,
}
WORKLOADS = [*TARGETS, "relay_memory"]
FLOORED = ("short_turn", "paced_delta", "burst_delta", "large_prompt_mib")
ROUNDS = 3
PEAK_MIB = 150


def drive(script: str, port: int, pid: int, *options: object) -> dict[str, float]:
    lines = json_lines(script, "drive", "--port", port, "--pid", pid, *options)
    return {line["workload"]: line["cpu_us_per_op"] for line in lines}


def drive_baseline(script: str, upstream_port: int, *options: object) -> dict[str, float]:
    with serving(port := free_port(), module("stock_relay", port, upstream_port)) as pid:
        return drive(script, port, pid, *options)


async def measure(run: Run) -> AsyncIterator[Row]:
    names = [name for name in TARGETS if run.wants(name)] or list(TARGETS)
    options = "--token", APP_KEY, "--only", *names
    with upstream("relay_load") as port:
        baseline = drive_baseline("relay_load", port, *options)
        floors = {}
        if floored := [name for name in names if name in FLOORED]:
            with floor_relay(run.directory / "floor", port) as at:
                floors = drive("relay_load", *at, "--token", APP_KEY, "--only", *floored)
        with Daemon(run.directory, providers=adapter_at(port)) as daemon:
            for name, cost in drive("relay_load", daemon.port, daemon.process.pid, *options).items():
                yield Row(name, "", cost, CPU, {"baseline": baseline[name]}, TARGETS[name], floors.get(name))
            yield limited("relay_memory", "", memory_mib(daemon.process.pid, "VmHWM"), "MiB", PEAK_MIB)
