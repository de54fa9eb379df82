"""From launching the daemon until `/readyz` says yes; and how it answers while it indexes its tools."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator

from aiohttp import ClientSession

from bench import seeding, tool_load
from bench.clients import daemon_with, sockets_to, stand_in, stream_turn
from bench.groups.crowd import LIMIT_MS
from bench.harness import Row, Run, limited, spread
from bench.probe import probing
from tests.support import eventually
from tests.support.daemon import ADMIN_KEY, Daemon

WORKLOADS = ["start_to_ready", "indexing_lag"]
LIMIT_SECONDS = 1.5


def start_seconds(daemon: Daemon) -> float:
    daemon.stop()
    started = time.perf_counter()
    daemon.start()
    eventually(lambda: daemon.http("GET", "/readyz").status == 200)
    return time.perf_counter() - started


def restart_seconds(daemon: Daemon) -> float:
    return statistics.median(start_seconds(daemon) for _ in range(3))


async def measure(run: Run) -> AsyncIterator[Row]:
    updates, tools = run.sizes((1000, 100), (1_000_000, 50_000))[1]
    size = f"{updates:,} updates, {tools:,} tools"
    with daemon_with(run.directory / "used", stand_in("acp")) as daemon:
        new = Daemon(run.directory / "new", providers=daemon.settings["providers"])
        try:
            yield limited("start_to_ready", "first start", start_seconds(new), "s", LIMIT_SECONDS)
        finally:
            new.stop()
        yield limited("start_to_ready", "empty", restart_seconds(daemon), "s", LIMIT_SECONDS)
        async with sockets_to(daemon.port, 1) as [socket], ClientSession(daemon.url) as session:
            await stream_turn(socket, 1, sessionId="long")
            catalogue = tool_load.Driver(session, ADMIN_KEY)
            catalogue.upstream = daemon.url
            await spread(catalogue.mount_app, tools // len(tool_load.VERBS))
        with seeding.stopped(daemon) as database:
            seeding.lengthen(database, "long", updates)
        yield limited("start_to_ready", size, restart_seconds(daemon), "s", LIMIT_SECONDS)
        async with probing(daemon.port) as waits, ClientSession(daemon.url) as session:
            await tool_load.Driver(session, ADMIN_KEY).search(0)
            await asyncio.sleep(0.1)
        yield limited("indexing_lag", f"{tools:,} tools, worst", max(waits), "ms", LIMIT_MS)
