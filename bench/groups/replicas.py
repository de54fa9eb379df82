"""One replica beside the embedded daemon, and two beside one. CPU time includes PostgreSQL's."""

import asyncio
import signal
import statistics
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from bench.clients import sockets_to, stream_turn
from bench.harness import CPU, Row, Run, adapter_at, cpu_us, elapsed_ms, upstream
from tests.support import eventually, memory_mib
from tests.support.app import App
from tests.support.cluster import Replicas
from tests.support.daemon import Daemon
from tests.support.htbp import Client, allow
from tests.support.postgres import Postgres
from tests.support.processes import children
from tests.support.redis import Redis
from xwbridge.config import ClusterSettings

_UNITS = {
    "replica_idle_second": CPU,
    "replica_first_turn": CPU,
    "replica_later_turn": CPU,
    "replica_delta": CPU,
    "replica_key_change": "ms",
    "replica_memory": "MiB",
}
WORKLOADS = [*_UNITS, "replica_takeover"]
CLIENTS = 32


async def turns(daemons: list[Daemon], sessions: list[str], count: int, pause: float = 0) -> int:
    """Each daemon gets an equal share of the sessions, as behind a load balancer."""

    async def client(number: int) -> None:
        async with sockets_to(daemons[number % len(daemons)].port, 1) as [socket]:
            for session in sessions[number::CLIENTS]:
                await stream_turn(socket, count, pause, sessionId=session, threadId=session)

    await asyncio.gather(*map(client, range(CLIENTS)))
    return len(sessions)


def new_sessions(count: int) -> list[str]:
    return [uuid.uuid4().hex for _ in range(count)]


async def figures(daemons: list[Daemon], servers: Callable[[], list[int]], size: int) -> dict[str, float]:
    def cost(operations: Awaitable[int]) -> Awaitable[float]:
        return cpu_us([*(daemon.process.pid for daemon in daemons), *servers()], operations)

    for daemon in daemons:
        App(daemon).wait_until_ready("codex")
        eventually(lambda daemon=daemon: daemon.http("GET", "/readyz").status == 200)
    sessions, mint = new_sessions(size), partial(Client(daemons[0]).mint, allow("**"))
    await turns(daemons, new_sessions(CLIENTS), 3)
    return {
        "replica_first_turn": await cost(turns(daemons, sessions, 3)),
        # In this order, half of them reach the replica that does not own their session.
        "replica_later_turn": await cost(turns(daemons, sessions[::2] + sessions[1::2], 3)),
        "replica_delta": await cost(turns(daemons, new_sessions(CLIENTS), 100, 0.02)) / 100,
        "replica_key_change": statistics.median(
            [await elapsed_ms(asyncio.to_thread(mint)) for _ in range(9)]
        ),
        "replica_idle_second": await cost(asyncio.sleep(2, 2)),
        "replica_memory": memory_mib(daemons[0].process.pid),
    }


async def takeover_seconds(owner: Daemon, other: Daemon) -> float:
    await turns([owner], session := new_sessions(1), 3)
    started = time.perf_counter()
    owner.stop(signal.SIGKILL)
    await turns([other], session, 3)
    return time.perf_counter() - started


async def measure(run: Run) -> AsyncIterator[Row]:
    size = run.sizes(64, 800)[1]
    with upstream("relay_load") as port, Postgres(fsync=True) as postgres, Redis(run.directory) as redis:
        replicas = partial(Replicas, postgres=postgres, redis=redis, providers=adapter_at(port), cluster={})
        servers = partial(children, postgres.process.pid)
        with Daemon(run.directory / "embedded", providers=adapter_at(port)) as daemon:
            embedded = await figures([daemon], list, size)
        with replicas(run.directory / "one", count=1) as daemons:
            one = await figures(daemons, servers, size)
        with replicas(run.directory / "two") as daemons:
            two = await figures(daemons, servers, size)
            for name, unit in _UNITS.items():
                yield Row(name, "1 replica", one[name], unit, {"embedded": embedded[name]})
                yield Row(name, "2 replicas", two[name], unit, {"1 replica": one[name]})
            if run.wants(name := "replica_takeover"):
                lease = {"the lease": ClusterSettings().lease_seconds}
                yield Row(name, "2 replicas", await takeover_seconds(*daemons), "s", lease)
