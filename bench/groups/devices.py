"""A large fleet of connected devices, beside a small one."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import ClientWebSocketResponse

from bench.groups.idle import SOCKET_KIB
from bench.harness import CPU, Api, Row, Run, api_at, cpu_us, limited, spread
from tests.support import memory_mib
from tests.support.daemon import Daemon
from tests.support.devices import tools

_COSTS = ["device_connect", "device_call", "device_poll"]
WORKLOADS = [*_COSTS, "device_memory"]
OPERATIONS = 1000
TARGET = 2


async def connect_device(api: Api, name: str) -> ClientWebSocketResponse:
    socket = await api.session.ws_connect(f"/system/device/ws?deviceId={name}")
    expose = {"shell": {"allow": ["uptime"]}, "nodes": [tools("jobs", "echo both")]}
    await socket.send_json({"type": "hello", "deviceId": name, "expose": expose})
    assert (await socket.receive_json())["type"] == "ready"
    return socket


async def echo(socket: ClientWebSocketResponse) -> None:
    async for message in socket:
        call = message.json()
        await socket.send_json({"type": "result", "id": call["id"], "ok": True, "value": call["arguments"]})


async def fleet_of(daemon: Daemon, size: int) -> tuple[list[float], float]:
    """The costs, and the KiB that each device holds."""
    pid, devices = daemon.process.pid, []

    async def connect(number: int) -> None:
        devices.append(asyncio.create_task(echo(await connect_device(api, f"d{number}"))))

    async def call(number: int) -> None:
        assert await api.post(f"/device/d{number % size}/jobs/echo", {"n": number}) == {"n": number}

    async def poll(number: int) -> None:
        assert "operation" not in await api.post("/~device/mailbox/claim", {"deviceId": f"d{number % size}"})

    async with api_at(daemon.port) as api:
        held = memory_mib(pid)
        connecting = await cpu_us([pid], spread(connect, size))
        each_kib = (memory_mib(pid) - held) * 1024 / size
        return [
            connecting,
            *[await cpu_us([pid], spread(work, OPERATIONS)) for work in (call, poll)],
        ], each_kib


async def measure(run: Run) -> AsyncIterator[Row]:
    (small, large), fleets = run.sizes(50, 2000), {}
    for size in sorted({small, large}):
        with Daemon(run.directory / str(size)) as daemon:
            fleets[size] = await fleet_of(daemon, size)
    for name, few, many in zip(_COSTS, fleets[small][0], fleets[large][0], strict=True):
        yield Row(name, f"{large:,} devices", many, CPU, {f"with {small}": few}, TARGET)
    yield limited("device_memory", f"{large:,} devices", fleets[large][1], "KiB", SOCKET_KIB)
