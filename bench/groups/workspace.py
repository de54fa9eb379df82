"""What finding a turn's artifacts among many files costs that turn, and other sessions."""

import asyncio
import statistics
from collections.abc import AsyncIterator
from pathlib import Path

from websockets.asyncio.client import ClientConnection

from bench.clients import sockets_to, stream_turn, take_turn, task
from bench.harness import Row, Run, adapter_at, elapsed_ms, upstream
from tests.support.daemon import Daemon

WORKLOADS = ["workspace_turn", "workspace_busy_turn", "workspace_bystander"]
FILES_IN_FOLDER = 20
#: A short turn: this many deltas, this many seconds apart.
COUNT, PAUSE = 10, 0.1
#: Other sessions that take turns without a pause, which keeps the reactor busy.
BYSTANDERS = 8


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


async def among_others(sockets: list[ClientConnection], directory: Path) -> tuple[float, float]:
    """The turn's milliseconds, and those of the slowest turn of another session meanwhile."""
    main, times = asyncio.ensure_future(turn_ms(sockets[0], directory)), []

    async def bystander(socket: ClientConnection) -> None:
        while not main.done():
            times.append(await elapsed_ms(stream_turn(socket, 3)))

    await asyncio.gather(*map(bystander, sockets[1:]))
    return await main, max(times)


async def measure(run: Run) -> AsyncIterator[Row]:
    root, figures = run.directory / "projects", {}
    directories = {files: fill(root / str(files), files) for files in (0, *run.sizes(1000, 100_000))}
    with (
        upstream("relay_load") as port,
        Daemon(run.directory, providers=adapter_at(port), workspace_roots=[root]) as daemon,
    ):
        async with sockets_to(daemon.port, 1 + BYSTANDERS) as sockets:
            for files, directory in directories.items():
                figures[files] = await turn_ms(sockets[0], directory), *await among_others(sockets, directory)
    empty = figures.pop(0)
    for index, name in enumerate(WORKLOADS):
        for files, ours in figures.items():
            yield Row(name, f"{files:,} files", ours[index], "ms", {"no files": empty[index]}, 2)
