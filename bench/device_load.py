"""Connects many devices, calls them, and works their mailboxes. Prints one JSON line for each workload."""

import argparse
import asyncio
import json
import resource
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import ClientSession, TCPConnector

from bench.relay_load import cpu_seconds
from tests.support.daemon import ADMIN_KEY, Daemon
from tests.support.devices import tools

CLIENTS = 32
MAILBOXES = 20


def resident_kib(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0])


class Fleet:
    def __init__(self, client: ClientSession, pid: int, size: int) -> None:
        self._client, self._pid, self._size = client, pid, size
        self._devices: list[asyncio.Task[None]] = []

    async def measure(self, name: str, work: Callable[[int], Awaitable[None]], count: int) -> None:
        numbers = iter(range(count))

        async def client() -> None:
            for number in numbers:
                await work(number)

        memory, cpu, started = resident_kib(self._pid), cpu_seconds(self._pid), time.perf_counter()
        await asyncio.gather(*(client() for _ in range(CLIENTS)))
        figures = {
            "ops": count,
            "ops_per_s": round(count / (time.perf_counter() - started)),
            "cpu_us_per_op": round((cpu_seconds(self._pid) - cpu) / count * 1e6),
        }
        if work == self.connect:
            figures["kib_per_device"] = round((resident_kib(self._pid) - memory) / count)
        print(json.dumps({"workload": name, **figures}), flush=True)

    async def connect(self, number: int) -> None:
        socket = await self._client.ws_connect(f"/system/device/ws?deviceId=d{number}")
        expose = {"shell": {"allow": ["uptime"]}, "nodes": [tools("jobs", "echo both")]}
        await socket.send_json({"type": "hello", "deviceId": f"d{number}", "expose": expose})
        assert (await socket.receive_json())["type"] == "ready"

        async def serve() -> None:
            async for message in socket:
                call = message.json()
                await socket.send_json(
                    {"type": "result", "id": call["id"], "ok": True, "value": call["arguments"]}
                )

        self._devices.append(asyncio.create_task(serve()))

    async def call(self, number: int) -> None:
        assert await self._post(f"/device/d{number % self._size}/jobs/echo", {"n": number}) == {"n": number}

    async def enqueue(self, number: int) -> None:
        await self._post(f"/device/d{number % MAILBOXES}/jobs/echo", {"~delivery": "mailbox", "n": number})

    async def claim_and_complete(self, number: int) -> None:
        device = {"deviceId": f"d{number % MAILBOXES}"}
        operation = (await self._post("/~device/mailbox/claim", device))["operation"]
        lease = {name: operation[name] for name in ("operationId", "leaseId")}
        await self._post("/~device/mailbox/complete", device | lease | {"outcome": "succeeded", "result": 1})

    async def poll_empty(self, number: int) -> None:
        claimed = await self._post("/~device/mailbox/claim", {"deviceId": f"d{number % self._size}"})
        assert "operation" not in claimed

    async def _post(self, path: str, body: object) -> dict:
        async with self._client.post(path, json=body) as response:
            assert response.ok, await response.text()
            return await response.json()


async def drive(daemon: Daemon, devices: int, operations: int) -> None:
    headers = {"Authorization": f"Bearer {ADMIN_KEY}", "Accept": "application/json"}
    async with ClientSession(daemon.url, headers=headers, connector=TCPConnector(limit=0)) as client:
        fleet = Fleet(client, daemon.process.pid, devices)
        await fleet.measure("device_connect", fleet.connect, devices)
        await fleet.measure("device_call", fleet.call, operations)
        for work in (fleet.enqueue, fleet.claim_and_complete, fleet.poll_empty):
            await fleet.measure(f"mailbox_{work.__name__}", work, operations)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.device_load", description=__doc__)
    parser.add_argument("--devices", type=int, default=2000, help=f"at least {MAILBOXES}")
    parser.add_argument("--operations", type=int, default=4000, help=f"at most {MAILBOXES * 1000}")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as directory, Daemon(Path(directory)) as daemon:
        asyncio.run(drive(daemon, options.devices, options.operations))


if __name__ == "__main__":
    main()
