"""MCP peers for tests: a scripted server for faults, and the official SDK's as separate processes."""

import contextlib
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import PROGRAMS, eventually, free_port
from tests.support.htbp import ok

HERE = Path(__file__).parent
NODE = PROGRAMS / "node/bin/node"
PEERS = PROGRAMS / "mcp-peers/node_modules/@modelcontextprotocol"
SDK_SERVER = [sys.executable, str(HERE / "sdk_server.py")]
EVERYTHING = [str(NODE), str(PEERS / "server-everything/dist/index.js")]
BOTH = "application/json, text/event-stream"


@contextlib.contextmanager
def serving(command, directory):
    """Runs a server that reads `PORT`, and yields its MCP URL."""
    port = free_port()
    environment = {"PORT": str(port), "HOME": str(directory)}
    with (directory / f"server-{port}.log").open("w+") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

        def listening():
            assert process.poll() is None, Path(log.name).read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            eventually(listening, 60)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()
            process.wait()


def rpc(client, method, params=None, query="", **headers):
    """The `Reply` to one request to `/~mcp`."""
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    return client.post(f"~mcp{query}", request, accept=BOTH, **headers)


def call_tool(client, name, arguments=None, query=""):
    """The whole JSON-RPC response."""
    return ok(rpc(client, "tools/call", {"name": name, "arguments": arguments or {}}, query))


def projected(client, query=""):
    """The tools of `/~mcp` that stand for commands, by the command's path."""
    tools = ok(rpc(client, "tools/list", query=query))["result"]["tools"]
    return {
        f"{meta['io.tool-bridge/path']}/{meta['io.tool-bridge/command']}": tool
        for tool in tools
        if (meta := tool.get("_meta"))
    }


def events(reply):
    assert reply.headers["Content-Type"] == "text/event-stream", reply.text
    return [json.loads(line[5:]) for line in reply.text.splitlines() if line.startswith("data:")]


def at_once(work, inputs):
    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(work, inputs))
