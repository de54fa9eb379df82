"""Runs the workloads, and prints one table of ratios. docs/speed.md has the method."""

import argparse
import asyncio
import os
import resource
import sys
import tempfile
import time
import traceback
from pathlib import Path
from types import ModuleType

from bench import groups, table
from bench.harness import Row, Run
from tests.support import ROOT

_OUTER_NETWORK = "XWBRIDGE_BENCH_OUTER_NETWORK"


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"{name}: {' '.join(group.WORKLOADS)}" for name, group in groups.ALL.items())
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog=f"Groups, and their workloads:\n\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = [*groups.ALL, *(name for group in groups.ALL.values() for name in group.WORKLOADS)]
    parser.add_argument("--only", nargs="+", choices=names, default=groups.ALL, metavar="GROUP_OR_WORKLOAD")
    parser.add_argument("--rounds", type=int, help="take the median of this many (default: 3 or 1, by group)")
    parser.add_argument("--small", action="store_true", help="use the small size for the large one too")
    return parser.parse_args()


def go_offline() -> bool:
    """Start again with loopback as the only network. False where the machine does not allow that."""
    network = os.readlink("/proc/self/ns/net")
    if _OUTER_NETWORK not in os.environ:
        script = ROOT / "tests/offline.sh"
        os.execve(
            script, [script, sys.executable, *sys.orig_argv[1:]], os.environ | {_OUTER_NETWORK: network}
        )
    return os.environ[_OUTER_NETWORK] != network


async def one_round(group: ModuleType, run: Run) -> list[Row]:
    return [row async for row in group.measure(run) if run.wants(row.workload)]


def main() -> None:
    options, offline = parse_arguments(), go_offline()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    rows, failed = [], []
    for name, group in groups.ALL.items():
        if not (wanted := [each for each in group.WORKLOADS if {name, each} & set(options.only)]):
            continue
        started = time.monotonic()
        try:
            # Removed after the last round, since ext4 is slow to make directories just after many have gone.
            with tempfile.TemporaryDirectory() as scratch:
                for _ in range(options.rounds or getattr(group, "ROUNDS", 1)):
                    run = Run(Path(tempfile.mkdtemp(dir=scratch)), wanted, options.small, offline)
                    rows += asyncio.run(one_round(group, run))
        except Exception:  # The other groups' figures are still worth having.
            traceback.print_exc()
            failed.append(name)
        print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    print(table.render(rows))
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
