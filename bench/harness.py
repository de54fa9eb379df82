"""What every group shares: its result, other processes, clocks, and ways to apply load."""

import asyncio
import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import ClientSession, TCPConnector
from attrs import frozen

from bench.relay_load import cpu_seconds
from tests.support import PROGRAMS, ROOT, eventually, free_port
from tests.support.daemon import ADMIN_KEY

T = TypeVar("T")
#: Performs one operation, varied by its number, and checks the answer.
Work = Callable[[int], Awaitable[object]]

CPU = "µs CPU"
PEERS = PROGRAMS.resolve() / "bench-peers"
NODE = PROGRAMS.resolve() / "node/bin/node"


@frozen
class Row:
    """Lower is better. The ratio is `ours` to the lowest of `others`, and should be at most `target`."""

    workload: str
    size: str
    ours: float
    unit: str
    others: dict[str, float]
    target: float | None = None
    #: What the libraries and the disk take for it, with none of the product's logic.
    floor: float | None = None


def limited(workload: str, size: str, ours: float, unit: str, limit: float) -> Row:
    return Row(workload, size, ours, unit, {"limit": limit}, 1)


@frozen
class Run:
    """One round of one group."""

    directory: Path
    wanted: Collection[str]
    small: bool
    #: Whether loopback is the only network.
    offline: bool

    def wants(self, *workloads: str) -> bool:
        return any(name in self.wanted for name in workloads)

    def sizes(self, small: T, large: T) -> tuple[T, T]:
        return small, small if self.small else large


def module(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", f"bench.{name}", *map(str, arguments)]


def json_lines(name: str, *arguments: object) -> list[Any]:
    return list(map(json.loads, subprocess.check_output(module(name, *arguments), cwd=ROOT).splitlines()))


@contextlib.contextmanager
def serving(port: int, command: Sequence[object], cwd: Path = ROOT, **options: Any) -> Iterator[int]:
    """The server's process id, once it listens."""

    def listening() -> bool:
        assert process.poll() is None, f"exited with status {process.returncode}: {command}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen(list(map(str, command)), cwd=cwd, **quiet, **options) as process:
        try:
            eventually(listening, 90)
            yield process.pid
        finally:
            process.kill()


@contextlib.contextmanager
def upstream(name: str) -> Iterator[int]:
    """The port on which that module plays what lies behind the daemon."""
    with serving(port := free_port(), module(name, "upstream", "--port", port)):
        yield port


@contextlib.contextmanager
def floor_relay(directory: Path, upstream: int | str) -> Iterator[tuple[int, int]]:
    """Its port and process id."""
    directory.mkdir()
    with serving(port := free_port(), module("floor_relay", port, upstream, directory)) as pid:
        yield port, pid


def adapter_at(port: int) -> dict[str, object]:
    """The daemon's `providers` for the upstream of relay_load.py."""
    return {"codex": {"protocol": "adapter", "url": f"ws://127.0.0.1:{port}/acp"}}


def peer(
    run: Run, port: int, command: Sequence[object], **env: str
) -> contextlib.AbstractContextManager[int]:
    """`serving`, for a program that bench/peers.sh installs."""
    assert (PEERS / "installed").exists(), "run bench/peers.sh first"
    assert run.offline, "some peers listen on every address, so they run only in a network namespace"
    env |= {"DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true", "OTEL_ENABLE_OBSERVABILITY": "false"}
    return serving(port, command, run.directory, env={"PATH": os.defpath, "HOME": str(run.directory), **env})


async def cpu_us(pids: Collection[int], operations: Awaitable[int]) -> float:
    """What those processes together spend on each operation. `operations` gives their number."""
    before = sum(map(cpu_seconds, pids))
    count = await operations
    return (sum(map(cpu_seconds, pids)) - before) / count * 1e6


async def elapsed_ms(work: Awaitable[object]) -> float:
    started = time.perf_counter()
    await work
    return (time.perf_counter() - started) * 1000


async def spread(work: Work, count: int, clients: int = 16) -> int:
    """Do it `count` times, of which `clients` at once."""
    numbers = iter(range(count))

    async def client() -> None:
        for number in numbers:
            await work(number)

    await asyncio.gather(*(client() for _ in range(clients)))
    return count


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[int(share * (len(values) - 1))]


class Api:
    """An HTTP client that insists on success."""

    def __init__(self, session: ClientSession) -> None:
        self.session = session
        self._ids = itertools.count(1)

    async def post(self, path: str, body: object = None, **headers: str) -> Any:
        async with self.session.post(path, json=body or {}, headers=headers) as response:
            assert response.ok, (path, await response.text())
            return json.loads(await response.read())

    async def rpc(self, path: str, method: str, params: object) -> Any:
        answer = await self.post(path, self.request(method, params))
        assert "result" in answer, answer
        return answer["result"]

    def request(self, method: str, params: object) -> dict[str, object]:
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}


@contextlib.asynccontextmanager
async def api_at(port: int, key: str = ADMIN_KEY) -> AsyncIterator[Api]:
    headers = {"Authorization": f"Bearer {key}", "Accept": "application/json"}
    url = f"http://127.0.0.1:{port}"
    async with ClientSession(url, headers=headers, connector=TCPConnector(limit=0)) as session:
        yield Api(session)
