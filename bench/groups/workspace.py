"""What finding a turn's artifacts among many files costs that turn, and other sessions."""

import asyncio
import statistics
from collections.abc import AsyncIterator, Awaitable
from pathlib import Path

from websockets.asyncio.client import ClientConnection

from bench.clients import sockets_to, stream_turn, take_turn, task
from bench.harness import Row, Run, T, adapter_at, elapsed_ms, limited, upstream
from tests.support.daemon import Daemon

WORKLOADS = ["workspace_turn", "workspace_busy_turn", "workspace_bystander"]
FILES_IN_FOLDER = 20
#: A short turn: this many deltas, this many seconds apart.
COUNT, PAUSE = 10, 0.1
#: More than the daemon has threads for files.
CROWD = 10
BYSTANDER_MS = 250


def fill(directory: Path, files: int) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    for number in range(files // FILES_IN_FOLDER):
        (folder := directory / f"{number % 50}/{number}").mkdir(parents=True, exist_ok=True)
        for name in range(FILES_IN_FOLDER):
            (folder / f"{name}.txt").touch()
    return directory


async def turn_ms(socket: ClientConnection, directory: Path) -> float:
    async def turn() -> None:
        asyncio.get_running_loop().call_later(COUNT * PAUSE / 2, (directory / "made.txt").write_text, "made")
        _, frames = await take_turn(socket, task(COUNT, PAUSE, workingDirectory=str(directory)))
        assert [each["relativePath"] for each in frames[-1]["result"]["artifacts"]] == ["made.txt"]

    return statistics.median([await elapsed_ms(turn()) for _ in range(2)])


async def beside(work: Awaitable[T], sockets: list[ClientConnection]) -> tuple[T, float]:
    """Also gives the milliseconds of the slowest turn that those sockets took meanwhile."""
    main, times = asyncio.ensure_future(work), []

    async def bystander(socket: ClientConnection) -> None:
        while not main.done():
            times.append(await elapsed_ms(stream_turn(socket, 3)))

    await asyncio.gather(*map(bystander, sockets))
    return await main, max(times)


async def figures_in(port: int, directory: Path) -> tuple[float, float, float]:
    async with sockets_to(port, CROWD) as inside, sockets_to(port, CROWD) as outside:
        alone = await turn_ms(inside[0], directory)
        busy, _ = await beside(turn_ms(inside[0], directory), outside)
        crowd = (stream_turn(socket, COUNT, PAUSE, workingDirectory=str(directory)) for socket in inside)
        _, slowest = await beside(asyncio.gather(*crowd), outside[:1])
    return alone, busy, slowest


async def measure(run: Run) -> AsyncIterator[Row]:
    root = run.directory / "projects"
    directories = {files: fill(root / str(files), files) for files in (0, *run.sizes(1000, 100_000))}
    with (
        upstream("relay_load") as port,
        Daemon(run.directory, providers=adapter_at(port), workspace_roots=[root]) as daemon,
    ):
        figures = {files: await figures_in(daemon.port, each) for files, each in directories.items()}
    empty = figures.pop(0)
    for files, (alone, busy, slowest) in figures.items():
        size = f"{files:,} files"
        yield Row("workspace_turn", size, alone, "ms", {"no files": empty[0]}, 2)
        yield Row("workspace_busy_turn", size, busy, "ms", {"no files": empty[1]}, 2)
        yield limited("workspace_bystander", size, slowest, "ms", BYSTANDER_MS)
