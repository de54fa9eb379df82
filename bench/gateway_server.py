"""Plays an OpenClaw gateway, with the prompts and the text of relay_load.py.

Like the real one, it sends the whole text so far with each delta, and in two events.
"""

import argparse
import asyncio
import json
from typing import Any

from websockets.asyncio.server import ServerConnection, serve

from bench.relay_load import SOCKET_OPTIONS, token_text
from tests.support.scripted_gateway import message, now_ms

_ANSWERS = {
    "connect": {"protocol": 4, "auth": {"scopes": ["operator.admin"]}},
    "agents.list": {"defaultId": "main", "agents": [{"id": "main", "workspace": "/absent/workspace"}]},
    "sessions.describe": {"session": {"sessionId": "s", "permissionMode": "guarded"}},
    "agent": {"status": "accepted"},
}


async def send(socket: ServerConnection, **frame: object) -> None:
    await socket.send(json.dumps(frame, ensure_ascii=False))


async def run(socket: ServerConnection, request: dict[str, Any]) -> None:
    params, text = request["params"], ""

    async def emit(event: str, **fields: object) -> None:
        ids = {"runId": params["idempotencyKey"], "sessionKey": params["sessionKey"]}
        await send(socket, type="event", event=event, payload=ids | fields)

    count, pause = params["message"].split()[-2:]
    for token in map(token_text, range(int(count))):
        text += token
        await emit("agent", stream="assistant", data={"text": text, "delta": token})
        await emit("chat", state="delta", deltaText=token, message=message(text))
        await asyncio.sleep(float(pause))
    await emit("chat", state="final", message=message(text))
    outcome = {"status": "ok", "result": {"payloads": [{"text": text}]}}
    await send(socket, type="res", id=request["id"], ok=True, payload=outcome)


async def handle(socket: ServerConnection) -> None:
    await send(socket, type="event", event="connect.challenge", payload={"nonce": "n", "ts": now_ms()})
    async with asyncio.TaskGroup() as runs:
        async for frame in socket:
            method = (request := json.loads(frame))["method"]
            await send(socket, type="res", id=request["id"], ok=True, payload=_ANSWERS.get(method, {}))
            if method == "agent":
                runs.create_task(run(socket, request))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_subparsers(required=True).add_parser("upstream").add_argument(
        "--port", type=int, required=True
    )
    async with serve(handle, "127.0.0.1", parser.parse_args().port, **SOCKET_OPTIONS) as server:
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
