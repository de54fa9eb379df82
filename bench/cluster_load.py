"""Measure what replicas cost, beside the embedded daemon in the same run.

Starts PostgreSQL, Redis and the daemons, and prints one JSON line for each workload. CPU time is that
of all the daemons together; PostgreSQL's is apart. Needs Linux, and tests/programs/{postgres,redis}.sh.
"""

import argparse
import asyncio
import json
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from bench.__main__ import serving
from bench.relay_load import Driver, check_turn, cpu_seconds, turn_params
from tests.support import eventually, free_port
from tests.support.app import App
from tests.support.cluster import Replicas
from tests.support.daemon import APP_KEY, Daemon
from tests.support.htbp import Client, allow
from tests.support.postgres import Postgres
from tests.support.redis import Redis
from xwbridge.storage import bulk
from xwbridge.storage.database import Database
from xwbridge.storage.schema.devices import sightings

CLIENTS = 32
COMMITS = 500


def report(workload: str, stack: str, **figures: float) -> None:
    rounded = {name: round(value, 1) for name, value in figures.items()}
    print(json.dumps({"workload": workload, "stack": stack, **rounded}), flush=True)


def server_cpu_seconds(postgres: Postgres) -> float:
    pid = postgres.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(cpu_seconds(int(child)) for child in children)


def resident_mib(daemon: Daemon) -> float:
    pages = int(Path(f"/proc/{daemon.process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / (1 << 20)


class Bench:
    def __init__(self, stack: str, daemons: list[Daemon], postgres: Postgres, rounds: int) -> None:
        self.stack, self.daemons, self.postgres, self.rounds = stack, daemons, postgres, rounds
        self.drivers = [Driver(daemon.port, APP_KEY) for daemon in daemons]
        self.sessions: list[dict[str, object]] = []

    def clocks(self) -> tuple[float, float, float]:
        daemons = sum(cpu_seconds(daemon.process.pid) for daemon in self.daemons)
        return time.perf_counter(), daemons, server_cpu_seconds(self.postgres)

    def measure(self, workload: Callable[[], Awaitable[int]]) -> None:
        before, count = self.clocks(), asyncio.run(workload())
        wall, cpu, server = (after - start for after, start in zip(self.clocks(), before, strict=True))
        each = {"cpu_us_per_op": cpu / count * 1e6, "postgres_us_per_op": server / count * 1e6}
        report(workload.__name__, self.stack, per_second=count / wall, **each)

    async def idle_second(self) -> int:
        await asyncio.sleep(3)
        return 3

    async def first_turn(self) -> int:
        async def turn(socket: object) -> None:
            self.sessions.append(params := turn_params(3, 0))
            check_turn(await self.drivers[0].call(socket, "session.start", params), 3, 0)

        return await self.drivers[0].each(CLIENTS, self.rounds, turn)

    async def later_turn(self, driver: Driver | None = None) -> int:
        driver, waiting = driver or self.drivers[0], list(self.sessions)

        async def turn(socket: object) -> None:
            check_turn(await driver.call(socket, "session.message", waiting.pop()), 3, 0)

        return await driver.each(CLIENTS, self.rounds, turn)

    async def forwarded_turn(self) -> int:
        return await self.later_turn(self.drivers[1])

    async def streamed_delta(self) -> int:
        driver = self.drivers[0]
        return 150 * await driver.each(100, 1, lambda socket: driver.turn(socket, 150, 0.02))

    async def request(self) -> int:
        return await self.drivers[0].capabilities_http()

    def key_change(self, stack: str) -> None:
        """Until it is acknowledged, which is once every replica has it."""
        admin, times = Client(self.daemons[0]), []
        for _ in range(20):
            start = time.perf_counter()
            admin.mint(allow("**"))
            times.append((time.perf_counter() - start) * 1000)
        report("key_change", stack, median_ms=statistics.median(times), worst_ms=max(times))

    def takeover(self) -> None:
        start = time.perf_counter()
        self.daemons[0].stop(signal.SIGKILL)
        assert App(self.daemons[1]).call("session.message", **self.sessions[0])["success"]
        report("takeover", self.stack, seconds=time.perf_counter() - start)

    def run(self) -> None:
        for daemon in self.daemons:
            App(daemon).wait_until_ready("codex")
            eventually(lambda daemon=daemon: daemon.http("GET", "/readyz").status == 200)
        idle_mib = resident_mib(self.daemons[0])
        workloads = [self.idle_second, self.request, self.first_turn, self.later_turn, self.streamed_delta]
        for workload in workloads + [self.forwarded_turn] * (len(self.daemons) > 1):
            self.measure(workload)
        report("memory", self.stack, idle_mib=idle_mib, loaded_mib=resident_mib(self.daemons[0]))
        self.key_change(self.stack)


def commits(directory: Path, postgres: Postgres) -> None:
    """Replicas write one at a time, so this is the rate of a whole cluster."""
    database, start = Database(None, directory, postgres.new_database()), time.perf_counter()
    for number in range(COMMITS):
        database.at_start(bulk.insert, sightings, [(str(number), 0.0)])
    report("commit", "PostgreSQL", per_second=COMMITS / (time.perf_counter() - start))
    database.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cluster_load", description=__doc__)
    parser.add_argument("--rounds", type=int, default=25, help=f"turns for each of {CLIENTS} clients")
    rounds, port = parser.parse_args().rounds, free_port()
    providers = {"codex": {"protocol": "adapter", "url": f"ws://127.0.0.1:{port}/acp"}}
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(port, "relay_load", "upstream", "--port", port),
        Postgres(fsync=True) as postgres,
        Redis(Path(scratch, "redis")) as redis,
    ):
        commits(Path(scratch, "commits"), postgres)
        with Daemon(Path(scratch, "embedded"), providers=providers) as daemon:
            Bench("embedded", [daemon], postgres, rounds).run()
        with Replicas(Path(scratch), postgres, redis, providers=providers, cluster={}) as replicas:
            (bench := Bench("two replicas", replicas, postgres, rounds)).run()
            redis.stop()
            bench.key_change("two replicas, Redis down")
            bench.takeover()


if __name__ == "__main__":
    main()
