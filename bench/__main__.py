"""Runs the workloads against the daemon and the baseline in turn, and prints the ratios of their CPU time."""

import argparse
import contextlib
import json
import socket
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.support import eventually, free_port
from tests.support.daemon import ADMIN_KEY, APP_KEY, Daemon

#: For each workload, the ratio measured for the server that we replace, and the one we aim for.
RELAY = {
    "short_turn": (2.05, 1.00),
    "sse_turn": (0.91, 0.45),
    "paced_delta": (0.75, 0.37),
    "burst_delta": (0.57, 0.28),
    "large_prompt_mib": (1.18, 0.55),
    "routing_ws": (0.96, 0.48),
    "capabilities_ws": (0.62, 0.45),
    "connect_and_call": (0.32, 0.50),
    "capabilities_http": (0.21, 0.35),
}
TOOLS = {
    "call_http": (1.15, 0.55),
    "call_mcp": (3.1, 0.70),
    "call_through_mcp": (159, 0.80),
    "call_large": (18, 5),
    "help": (0.37, 0.18),
    "tree": (34, 2),
    "search": (197, 4),
    "list_through_mcp": (155, 5),
}
#: How cost grows with the catalogue. These get a daemon of their own, and the peer was not measured.
SCALE = dict.fromkeys(["call_10_tools", "call_50k_tools", "search_50k_tools"], ("-", "-"))
#: Scripts that make their own comparison, and print one JSON line for each workload.
SCRIPTS = ["replay_load", "store_load", "device_load"]


def command(module, *arguments):
    return [sys.executable, "-m", f"bench.{module}", *map(str, arguments)]


@contextlib.contextmanager
def serving(port, module, *arguments):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command(module, *arguments), stderr=subprocess.DEVNULL) as process:
        try:
            eventually(listening)
            yield process
        finally:
            process.terminate()


def drive(module, *arguments):
    lines = subprocess.check_output(command(module, "drive", *arguments), text=True).splitlines()
    return {row["workload"]: row["cpu_us_per_op"] for row in map(json.loads, lines)}


def peak_mib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def run_relay(directory, names):
    upstream, port = free_port(), free_port()
    with serving(upstream, "relay_load", "upstream", "--port", upstream):
        options = ["--token", APP_KEY, "--only", *names]
        with serving(port, "stock_relay", port, upstream) as stock:
            baseline = drive("relay_load", "--port", port, "--pid", stock.pid, *options)
        adapter = {"protocol": "adapter", "url": f"ws://127.0.0.1:{upstream}/acp"}
        with Daemon(directory, providers={"codex": adapter}) as daemon:
            ours = drive("relay_load", "--port", daemon.port, "--pid", daemon.process.pid, *options)
            return ours, baseline, peak_mib(daemon.process.pid)


def run_tools(directory, names):
    upstream, port = free_port(), free_port()
    with serving(upstream, "tool_load", "upstream", "--port", upstream):
        options = ["--upstream-port", upstream, "--admin-key", ADMIN_KEY, "--only", *names]
        with serving(port, "stock_relay", port, upstream) as stock:
            baseline = drive("tool_load", "--port", port, "--pid", stock.pid, "--baseline", *options)
        with Daemon(directory) as daemon:
            ours = drive("tool_load", "--port", daemon.port, "--pid", daemon.process.pid, *options)
            return ours, dict.fromkeys(names, baseline["call_http"]), peak_mib(daemon.process.pid)


def compare(run, goals, rounds):
    pairs, peak = defaultdict(list), 0
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as directory:
            ours, baseline, memory = run(Path(directory), list(goals))
        peak = max(peak, memory)
        for name in goals:
            pairs[name].append((ours[name], baseline[name]))
    print(f"\n{'workload':<20}{'CPU µs':>9}{'baseline':>10}{'ratio':>8}{'peer':>8}{'target':>8}")
    for name, (peer, target) in goals.items():
        cost, stock = map(statistics.median, zip(*pairs[name], strict=True))
        print(f"{name:<20}{cost:>9.1f}{stock:>10.1f}{cost / stock:>8.2f}{peer:>8}{target:>8}")
    print(f"peak memory {peak} MiB", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*RELAY, *TOOLS, *SCALE, *SCRIPTS], metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=3, help="the median of this many is reported")
    options = parser.parse_args()
    for run, goals in ((run_relay, RELAY), (run_tools, TOOLS), (run_tools, SCALE)):
        if wanted := {name: goal for name, goal in goals.items() if name in (options.only or goals)}:
            compare(run, wanted, options.rounds)
    for script in SCRIPTS:
        if script in (options.only or SCRIPTS):
            print(flush=True)
            subprocess.run(command(script), check=True)


if __name__ == "__main__":
    main()
