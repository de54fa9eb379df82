"""A stdio MCP server through `/~mcp`, beside two other programs that put one on Streamable HTTP."""

import json
import secrets
import shlex
from collections.abc import AsyncIterator, Callable

from bench.harness import CPU, NODE, PEERS, Row, Run, api_at, cpu_us, module, peer, serving
from bench.stdio_server import COMMAND
from bench.tool_load import repeat
from tests.support import free_port
from tests.support.daemon import Daemon

WORKLOADS = ["mcp_stdio_call"]
VERSION = "2025-06-18"
SECONDS = 1.5

_GATEWAYS: dict[str, Callable[[int], list[object]]] = {
    # Without `--stateful`, it launches the server for each call.
    "supergateway": lambda port: [
        *(NODE, PEERS / "node_modules/supergateway/dist/index.js", "--stdio", shlex.join(COMMAND)),
        *("--outputTransport", "streamableHttp", "--stateful", "--port", port, "--logLevel", "none"),
    ],
    "ContextForge": lambda port: [
        *(PEERS / "venv/bin/python", "-m", "mcpgateway.translate", "--stdio", shlex.join(COMMAND)),
        *("--expose-streamable-http", "--host", "127.0.0.1", "--port", port, "--logLevel", "critical"),
    ],
}
# ContextForge does not start without these.
_SECRETS = {name: secrets.token_urlsafe(48) for name in ("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET")}


async def costs(port: int, pid: int, path: str, tool: str, sizes: list[int]) -> list[float]:
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": VERSION}

    async def post(message: object) -> bytes:
        async with api.session.post(path, json=message, headers=headers) as response:
            assert response.ok, await response.text()
            if session := response.headers.get("Mcp-Session-Id"):
                headers["Mcp-Session-Id"] = session
            return await response.read()

    async def call(number: int) -> None:
        body = await post(api.request("tools/call", {"name": tool, "arguments": {"text": f"n{number}"}}))
        assert json.loads(body.rpartition(b"data: ")[2])["result"]["content"][0]["text"] == f"n{number}"

    async with api_at(port) as api:
        hello = {"protocolVersion": VERSION, "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
        await post(api.request("initialize", hello))
        await post({"jsonrpc": "2.0", "method": "notifications/initialized"})
        await repeat(call, 2, 8)  # Node compiles what it runs often.
        return [await cpu_us([pid], repeat(call, SECONDS, clients)) for clients in sizes]


async def measure(run: Run) -> AsyncIterator[Row]:
    sizes, theirs = sorted(set(run.sizes(1, 100))), {}
    for name, command in _GATEWAYS.items():
        with peer(run, port := free_port(), command(port), **_SECRETS) as pid:
            theirs[name] = await costs(port, pid, "/mcp", "echo", sizes)
    with serving(port := free_port(), module("floor_call", port, "stdio")) as pid:
        floor = await costs(port, pid, "/", "echo", sizes)
    with Daemon(run.directory, mcp_servers={"local": {"command": COMMAND}}) as daemon:
        ours = await costs(daemon.port, daemon.process.pid, "/~mcp", "local__echo", sizes)
    for index, clients in enumerate(sizes):
        others = {name: each[index] for name, each in theirs.items()}
        yield Row("mcp_stdio_call", f"{clients} at once", ours[index], CPU, others, 0.5, floor[index])
