"""Many turns stream through a daemon on one core, while a large attachment and a large upload arrive."""

import asyncio
import base64
import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from bench.clients import daemon_with, sockets_to, stand_in, stream_turn, task
from bench.groups.transfer import MIB, upload
from bench.harness import Row, Run, limited, percentile
from bench.probe import probing
from bench.relay_load import envelope, token_text
from tests.support.daemon import Daemon
from tests.support.processes import descendants

WORKLOADS = ["crowd_lag"]
LIMIT_MS = 50
PAUSE_SECONDS = 0.1


class Size(NamedTuple):
    turns: int
    attachment_mib: int
    upload_mib: int
    #: How long each turn lasts. They begin over the first quarter of that.
    seconds: float


@contextlib.contextmanager
def on_one_core(daemon: Daemon) -> Iterator[None]:
    """The daemon's threads get one core, and its agents and the driver the others."""
    cores = os.sched_getaffinity(0)
    others = cores - {min(cores)} or cores
    for thread in os.listdir(f"/proc/{daemon.process.pid}/task"):
        os.sched_setaffinity(int(thread), {min(cores)})
    for pid in (0, *descendants(daemon.process.pid)):
        os.sched_setaffinity(pid, others)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def attach(daemon: Daemon, request: bytes) -> None:
    reply = daemon.http("POST", "/acp/rpc", request)
    assert reply.json["result"]["output"] == token_text(0), reply.text[:300]


async def waits_among(daemon: Daemon, size: Size) -> list[float]:
    turns, attachment_mib, upload_mib, seconds = size

    async def turn(number: int) -> None:
        await asyncio.sleep(seconds / 4 * number / turns)
        await stream_turn(sockets[number], int(seconds / PAUSE_SECONDS), PAUSE_SECONDS)

    content = base64.b64encode(os.urandom(attachment_mib * MIB)).decode()
    request = envelope(
        "session.start", task(inlineAttachments=[{"name": "a.png", "content": content}])
    ).encode()
    async with sockets_to(daemon.port, turns) as sockets, asyncio.TaskGroup() as group:
        streams = [group.create_task(turn(number)) for number in range(turns)]
        await asyncio.sleep(seconds / 3)
        with on_one_core(daemon):
            async with probing(daemon.port) as waits:
                await asyncio.gather(
                    asyncio.to_thread(attach, daemon, request), asyncio.to_thread(upload, daemon, upload_mib)
                )
        assert not any(stream.done() for stream in streams), "the turns ended before the files had arrived"
    return waits


async def measure(run: Run) -> AsyncIterator[Row]:
    for size in sorted(set(run.sizes(Size(10, 1, 8, 3), Size(1000, 34, 256, 14)))):
        # A process is retired after 200 conversations.
        with daemon_with(run.directory / str(size.turns), stand_in("acp", max_processes=6)) as daemon:
            waits = await waits_among(daemon, size)
        label = f"{size.turns:,} turns, {size.attachment_mib} and {size.upload_mib} MiB"
        for name, share in ("p99", 0.99), ("worst", 1):
            yield limited("crowd_lag", f"{label}, {name}", percentile(waits, share), "ms", LIMIT_MS)
