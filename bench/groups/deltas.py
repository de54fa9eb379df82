"""Deltas from a child process, beside two programs that only relay its lines; and from OpenClaw."""

import asyncio
import contextlib
import shlex
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from bench.clients import Direct, daemon_with, sockets_to, stand_in, stream_turn
from bench.harness import CPU, NODE, PEERS, Row, Run, cpu_us, floor_relay, peer, upstream
from bench.relay_load import token_text
from bench.stdio_server import COMMAND
from tests.support import free_port, openclaw
from tests.support.daemon import Daemon

#: Deltas in a turn, and seconds between them.
PACES = {"paced": (100, 0.02), "burst": (1000, 0)}
OPENCLAW_PACE = 30, 0.075
#: What the daemon starts by default. A relay starts one for each connection, so it gets as many.
PROCESSES = 4
WORKLOADS = [*(f"{protocol}_{pace}" for protocol in ("acp", "codex") for pace in PACES), "openclaw_paced"]

_RELAYS: dict[str, Callable[[int], list[object]]] = {
    "stdio-to-ws": lambda port: [
        *(NODE, PEERS / "node_modules/stdio-to-ws/dist/main.js"),
        *("--quiet", "--port", port, shlex.join(COMMAND)),
    ],
    "websocketd": lambda port: [
        *(PEERS / "debian/usr/bin/websocketd", "--address=127.0.0.1"),
        *(f"--port={port}", "--loglevel=fatal", *COMMAND),
    ],
}


async def bridge_cost(port: int, pid: int, turns: int, count: int, pause: float) -> float:
    async def stream(count: int, pause: float) -> int:
        await asyncio.gather(*(stream_turn(socket, count, pause) for socket in sockets))
        return turns * count

    async with sockets_to(port, turns) as sockets:
        await stream(50, 0)
        return await cpu_us([pid], stream(count, pause))


async def our_cost(daemon: Daemon, turns: int, count: int, pause: float) -> float:
    return await bridge_cost(daemon.port, daemon.process.pid, turns, count, pause)


async def relay_cost(protocol: str, port: int, pid: int, turns: int, count: int, pause: float) -> float:
    async def turn(agent: Direct, count: int, pause: float) -> None:
        deltas = [delta async for delta in agent.deltas(Path("/"), f"{count} {pause}")]
        assert deltas == list(map(token_text, range(count)))

    async def stream(count: int, pause: float) -> int:
        await asyncio.gather(*(turn(agents[number % PROCESSES], count, pause) for number in range(turns)))
        return turns * count

    async with asyncio.TaskGroup() as listeners, sockets_to(port, PROCESSES) as sockets:
        agents = [Direct(protocol, socket.send) for socket in sockets]
        for agent, socket in zip(agents, sockets, strict=True):
            listeners.create_task(agent.listen(socket))
        await stream(50, 0)
        return await cpu_us([pid], stream(count, pause))


async def from_a_child(run: Run, protocol: str, sizes: list[int]) -> AsyncIterator[Row]:
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(daemon_with(run.directory / protocol, stand_in(protocol)))
        relays = {
            name: (port := free_port(), stack.enter_context(peer(run, port, command(port))))
            for name, command in _RELAYS.items()
        }
        # It speaks only ACP, so that stands in for Codex's floor too.
        floor_at = stack.enter_context(floor_relay(run.directory / f"floor-{protocol}", "acp"))
        for pace, shape in PACES.items():
            for turns in sizes if run.wants(workload := f"{protocol}_{pace}") else ():
                others = {name: await relay_cost(protocol, *at, turns, *shape) for name, at in relays.items()}
                floor = await bridge_cost(*floor_at, turns, *shape)
                ours = await our_cost(daemon, turns, *shape)
                yield Row(workload, f"{turns} turns", ours, CPU, others, 0.5, floor)


async def from_openclaw(run: Run, sizes: list[int]) -> AsyncIterator[Row]:
    token = {openclaw.TOKEN_VARIABLE: openclaw.TOKEN}
    with (
        upstream("gateway_server") as port,
        daemon_with(run.directory / "openclaw", openclaw.provider_at(port), env=token) as gateway,
        daemon_with(run.directory / "child", stand_in("acp")) as child,
    ):
        for turns in sizes:
            ours, acp = [await our_cost(daemon, turns, *OPENCLAW_PACE) for daemon in (gateway, child)]
            yield Row("openclaw_paced", f"{turns} turns", ours, CPU, {"ours from ACP": acp})


async def measure(run: Run) -> AsyncIterator[Row]:
    sizes = sorted(set(run.sizes(PROCESSES, 100)))
    for protocol in ("acp", "codex"):
        if run.wants(*(f"{protocol}_{pace}" for pace in PACES)):
            async for row in from_a_child(run, protocol, sizes):
                yield row
    if run.wants("openclaw_paced"):
        async for row in from_openclaw(run, sizes):
            yield row
