"""The time that the daemon adds to a tool call and to a turn's first text."""

import asyncio
import gc
import itertools
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from websockets.asyncio.client import ClientConnection

from bench.clients import sockets_to, stream_turn
from bench.harness import (
    Api,
    Row,
    Run,
    adapter_at,
    api_at,
    elapsed_ms,
    floor_relay,
    module,
    percentile,
    serving,
    upstream,
)
from bench.tool_load import http_tool, repeat
from tests.support import free_port
from tests.support.daemon import Daemon
from tests.support.htbp import Client, allow

#: Performs one operation, and gives the milliseconds that count.
Timed = Callable[[int], Awaitable[float]]

LIMITS_MS = {"added_to_call": {50: 1, 99: 5}, "added_to_first_text": {50: 5, 99: 20}}
WORKLOADS = list(LIMITS_MS)
ROUNDS = 3
SECONDS = 2.5
CLIENTS = 32


async def arrivals(work: Timed, rate: float) -> list[float]:
    """They come at random, whether or not earlier ones have been answered."""
    chance, tasks = random.Random(1), []
    times = itertools.accumulate(chance.expovariate(rate) for _ in range(int(rate * SECONDS)))
    gc.disable()  # Or the driver's own pauses would be the slowest answers.
    try:
        start = time.perf_counter()
        for number, moment in enumerate(times):
            if (wait := start + moment - time.perf_counter()) > 0:
                await asyncio.sleep(wait)
            tasks.append(asyncio.ensure_future(work(number)))
        return await asyncio.gather(*tasks)
    finally:
        gc.enable()


async def compare(run: Run, workload: str, ours: Timed, direct: Timed, floor: Timed) -> list[Row]:
    for way in (ours, direct, floor):
        await repeat(way, 0.3, CLIENTS)
    full, rows = await repeat(ours, 1, CLIENTS), []
    for share in sorted(set(run.sizes(0.1, 0.5))):
        without, *through = [await arrivals(way, full * share) for way in (direct, ours, floor)]
        for rank, limit in LIMITS_MS[workload].items():
            added, least = (
                percentile(each, rank / 100) - percentile(without, rank / 100) for each in through
            )
            rows.append(
                Row(workload, f"p{rank} at {share:.0%} load", added, "ms", {"limit": limit}, 1, least)
            )
    return rows


async def call(api: Api, path: str, number: int) -> float:
    async def checked() -> None:
        assert await api.post(path, {"text": f"n{number}"}) == {"text": f"n{number}"}

    return await elapsed_ms(checked())


async def first_text(idle: list[ClientConnection], number: int) -> float:
    assert idle, "every socket is busy, so the load is more than the server can take"
    milliseconds = await stream_turn(socket := idle.pop(), 3)
    idle.append(socket)
    return milliseconds


async def measure(run: Run) -> AsyncIterator[Row]:
    rows = []
    if run.wants(name := "added_to_call"):
        with (
            upstream("tool_load") as port,
            Daemon(run.directory / name) as daemon,
            serving(floor_port := free_port(), module("floor_call", floor_port, port)),
        ):
            admin, tools = Client(daemon), [http_tool("echo", "Echo", "/echo")]
            admin.mount("web", "http", endpoint=f"http://127.0.0.1:{port}", tools=tools)
            async with (
                api_at(daemon.port, admin.mint(allow("web/**")).key) as ours,
                api_at(port) as direct,
                api_at(floor_port) as floor,
            ):
                ways = (ours, "/web/echo"), (direct, "/echo"), (floor, "/")
                rows += await compare(run, name, *(partial(call, *way) for way in ways))
    if run.wants(name := "added_to_first_text"):
        with (
            upstream("relay_load") as port,
            Daemon(run.directory / name, providers=adapter_at(port)) as daemon,
            floor_relay(run.directory / "floor", port) as (floor_port, _),
        ):
            async with (
                sockets_to(daemon.port, 500) as ours,
                sockets_to(port, 500) as direct,
                sockets_to(floor_port, 500) as floor,
            ):
                rows += await compare(
                    run, name, *(partial(first_text, idle) for idle in (ours, direct, floor))
                )
    for row in rows:
        yield row
