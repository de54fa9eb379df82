"""An ACP agent, a Codex app-server and an MCP server in one, as cheap as can be, on standard I/O.

A prompt that ends in "COUNT PAUSE" gets that many deltas, that many seconds apart, each in a write
of its own. The text is that of relay_load.py. It runs as a script, on the standard library alone.
"""

import asyncio
import json
import sys
import uuid
from collections.abc import Callable
from typing import Any

COMMAND = [sys.executable, "-I", "-S", __file__]

_ECHO = {"name": "echo", "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}}
_CONSTANTS = {
    "account/read": {},
    "model/list": {"data": []},
    "thread/archive": {},
    "tools/list": {"tools": [_ECHO]},
}


def write(line: str) -> None:
    sys.stdout.write(line)
    sys.stdout.flush()


def line_of(**frame: object) -> str:
    return json.dumps({"jsonrpc": "2.0", **frame}, ensure_ascii=False, separators=(",", ":")) + "\n"


async def stream(prompt: str, delta: Callable[[str], str]) -> str:
    count, pause = prompt.split()[-2:]
    tokens, template = [f"tok{index:05d}-流式;" for index in range(int(count))], delta("%s")
    for token in tokens:
        write(template % token)
        if float(pause):
            await asyncio.sleep(float(pause))
    return "".join(tokens)


async def acp_turn(number: object, params: Any) -> None:
    def delta(text: str) -> str:
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        return line_of(method="session/update", params={"sessionId": params["sessionId"], "update": update})

    await stream(params["prompt"][0]["text"], delta)
    write(line_of(id=number, result={"stopReason": "end_turn"}))


async def codex_turn(number: object, params: Any) -> None:
    turn, item = {"id": str(uuid.uuid4()), "status": "inProgress"}, {"type": "agentMessage", "id": "m"}

    def news(method: str, **fields: object) -> str:
        return line_of(method=method, params={"threadId": params["threadId"], "turnId": turn["id"], **fields})

    write(line_of(id=number, result={"turn": turn}) + news("item/started", item=item))
    text = await stream(
        params["input"][0]["text"], lambda text: news("item/agentMessage/delta", itemId="m", delta=text)
    )
    write(news("item/completed", item=item | {"text": text}))
    write(news("turn/completed", turn=turn | {"status": "completed"}))


def answer(method: str, params: Any) -> object:
    match method:
        case "tools/call":
            return {"content": [{"type": "text", "text": params["arguments"]["text"]}]}
        case "initialize":
            return {
                "protocolVersion": params.get("protocolVersion"),
                "agentCapabilities": {"promptCapabilities": {"image": True}},
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "bench", "version": "1"},
            }
        case "session/new":
            return {"sessionId": str(uuid.uuid4())}
        case "thread/start":
            return {"thread": {"id": str(uuid.uuid4()), "status": {"type": "idle"}}}
    return _CONSTANTS.get(method)


async def serve() -> None:
    lines = asyncio.StreamReader(limit=64 << 20)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    async with asyncio.TaskGroup() as turns:
        async for line in lines:
            match json.loads(line):
                case {"id": number, "method": "session/prompt", "params": params}:
                    turns.create_task(acp_turn(number, params))
                case {"id": number, "method": "turn/start", "params": params}:
                    turns.create_task(codex_turn(number, params))
                case {"id": number, "method": method} as request:
                    if (result := answer(method, request.get("params"))) is None:
                        write(line_of(id=number, error={"code": -32601, "message": "No such method"}))
                    else:
                        write(line_of(id=number, result=result))


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")
    asyncio.run(serve())
