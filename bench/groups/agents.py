"""A new session's first text on each real agent, beside launching that agent for the task."""

import asyncio
import os
import signal
import statistics
import time
from collections.abc import AsyncIterator
from pathlib import Path
from subprocess import DEVNULL, PIPE

from bench.clients import Direct, daemon_with, sockets_to, take_turn, task
from bench.harness import Row, Run
from tests.support.real_agents import CODEX, GEMINI, HERMES, OPENCODE, Model

_AGENTS = {f"first_text_{agent.id}": agent for agent in (CODEX, OPENCODE, GEMINI, HERMES)}
WORKLOADS = list(_AGENTS)
PROMPT = "SAY hello"
LATER_SESSIONS = 3


async def launched_ms(protocol: str, command: list[str], directory: Path) -> float:
    async def send(line: str) -> None:
        process.stdin.write(f"{line}\n".encode())

    started = time.perf_counter()
    options = {"cwd": directory, "env": {"PATH": os.environ["PATH"]}, "limit": 1 << 24}
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True, **options
    )
    agent = Direct(protocol, send)
    listening = asyncio.create_task(agent.listen(line async for line in process.stdout if line[:1] == b"{"))
    try:
        await agent.greet()
        text = await anext(agent.deltas(directory, PROMPT))
        assert "hello".startswith(text), text
        return (time.perf_counter() - started) * 1000
    finally:
        listening.cancel()
        os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def measure(run: Run) -> AsyncIterator[Row]:
    (empty := run.directory / "empty").mkdir()
    with Model(run.directory) as model:
        for name in run.wanted:
            settings = (agent := _AGENTS[name]).settings(run.directory, model.url)
            # The first launch in a new HOME does work that later ones are spared.
            launch = min([await launched_ms(agent.protocol, settings["command"], empty) for _ in range(2)])
            with daemon_with(run.directory / name, settings) as daemon:
                async with sockets_to(daemon.port, 1) as [socket]:
                    turns = [
                        await take_turn(socket, task(taskPrompt=PROMPT)) for _ in range(1 + LATER_SESSIONS)
                    ]
            assert all(frames[-1]["result"]["output"] == "hello" for _, frames in turns)
            first, *later = (milliseconds for milliseconds, _ in turns)
            for size, ours in ("first session", first), ("later sessions", statistics.median(later)):
                yield Row(name, size, ours, "ms", {"launching it": launch}, 0.5)
