"""Two ways to have an agent take a turn: through the daemon as the app, and in the agent's own protocol."""

import asyncio
import contextlib
import itertools
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from websockets.asyncio.client import ClientConnection

from bench import stdio_server
from bench.relay_load import Driver, check_turn, envelope, turn_params
from tests.support.app import App
from tests.support.daemon import APP_KEY, Daemon


@contextlib.contextmanager
def daemon_with(directory: Path, provider: dict[str, object], **settings: Any) -> Iterator[Daemon]:
    """Its only provider is ready."""
    with Daemon(directory, providers={"agent": provider}, **settings) as daemon:
        App(daemon).wait_until_ready("agent")
        yield daemon


def stand_in(protocol: str, **settings: object) -> dict[str, object]:
    return {"protocol": protocol, "command": stdio_server.COMMAND, **settings}


def task(count: int = 1, pause: float = 0, **fields: object) -> dict[str, Any]:
    """The params of a new session's turn, for whichever provider the daemon has."""
    return turn_params(count, pause) | {"routing": {}} | fields


@contextlib.asynccontextmanager
async def sockets_to(port: int, count: int) -> AsyncIterator[list[ClientConnection]]:
    async with contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(Driver(port, APP_KEY).open()) for _ in range(count)]


async def take_turn(socket: ClientConnection, params: dict[str, Any]) -> tuple[float, list[Any]]:
    """Milliseconds to the first text, and all the frames."""
    started, first_text, frames = time.perf_counter(), 0.0, []
    await socket.send(envelope("session.start", params))
    while "id" not in (frame := json.loads(await socket.recv())):
        frames.append(frame)
        if not first_text and frame["params"].get("delta"):
            first_text = time.perf_counter() - started
    assert first_text, str(frame)[:500]
    assert frame["result"]["success"], str(frame)[:500]
    return first_text * 1000, [*frames, frame]


async def stream_turn(socket: ClientConnection, count: int, pause: float = 0, **fields: object) -> float:
    """Checks a stand-in's text. Gives the milliseconds to the first of it."""
    first_text, frames = await take_turn(socket, task(count, pause, **fields))
    check_turn(frames, count, 0)
    return first_text


class Direct:
    """Speaks ACP or Codex's protocol over anything that carries lines. Run `listen` beside it."""

    def __init__(self, protocol: str, send: Callable[[str], Awaitable[object]]) -> None:
        self._is_acp, self._send = protocol == "acp", send
        self._ids = itertools.count(1)
        #: By request id, its answer. By session, its deltas and then what ends them.
        self._inboxes: dict[object, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    async def listen(self, lines: AsyncIterable[str | bytes]) -> None:
        async for line in lines:
            match json.loads(line):
                case {"params": {"update": {"sessionUpdate": "agent_message_chunk"} as update} as params}:
                    self._inboxes[params["sessionId"]].put_nowait(update["content"]["text"])
                case {"method": "item/agentMessage/delta" | "turn/completed", "params": params}:
                    self._inboxes[params["threadId"]].put_nowait(params.get("delta"))
                case {"id": number} as answer if "method" not in answer:
                    self._inboxes[number].put_nowait(answer)

    async def greet(self) -> None:
        hello = {"clientInfo": {"name": "bench", "version": "1"}}
        if self._is_acp:
            await self._call("initialize", protocolVersion=1, clientCapabilities={}, **hello)
        else:
            await self._call("initialize", **hello)
            await self._send(json.dumps({"method": "initialized"}))

    async def deltas(self, directory: Path, prompt: str) -> AsyncIterator[str]:
        """Those of a new session's turn."""
        blocks = [{"type": "text", "text": prompt}]
        if self._is_acp:
            session = (await self._call("session/new", cwd=str(directory), mcpServers=[]))["sessionId"]
            # With the session's name for an id, the answer lands behind its deltas.
            await self._request(session, "session/prompt", {"sessionId": session, "prompt": blocks})
        else:
            session = (await self._call("thread/start", cwd=str(directory)))["thread"]["id"]
            await self._call("turn/start", threadId=session, input=blocks)
        while isinstance(delta := await self._inboxes[session].get(), str):
            yield delta

    async def _request(self, number: object, method: str, params: object) -> None:
        await self._send(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))

    async def _call(self, method: str, **params: object) -> Any:
        await self._request(number := next(self._ids), method, params)
        answer = await asyncio.wait_for(self._inboxes[number].get(), 120)
        assert "result" in answer, answer
        return answer["result"]
