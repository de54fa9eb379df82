"""MCP peers for tests: a scripted server for faults, and the official SDK's as separate processes."""

import contextlib
import socket
import subprocess
import sys
from pathlib import Path

from tests.support import PROGRAMS, eventually, free_port
from tests.support.daemon import ADMIN_KEY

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


def post(daemon, path, body=None, key=ADMIN_KEY):
    return daemon.http("POST", path, body or {}, key=key, headers={"Accept": "application/json"})


def get(daemon, path, key=ADMIN_KEY):
    return daemon.http("GET", path, key=key, headers={"Accept": "application/json"})


def register(daemon, path, url, **config):
    node = {"path": path, "kind": "mcp", "description": path, "config": {"kind": "mcp", "url": url, **config}}
    return post(daemon, "/system/registry/write", node)


def mount(daemon, path, url, **config):
    reply = register(daemon, path, url, **config)
    assert reply.status == 200, reply.text


def mint(daemon, *allowed, deny=(), owner="agent:test"):
    """A key that may read and call the `allowed` patterns."""
    scopes = [{"pattern": pattern, "actions": ["read", "call"]} for pattern in allowed]
    scopes += [{"pattern": pattern, "actions": ["read", "call"], "effect": "deny"} for pattern in deny]
    return post(daemon, "/system/sk/write", {"owner": owner, "scopes": scopes}).json["secret"]


def rpc(daemon, method, params=None, key=ADMIN_KEY, query="", headers=None):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    return daemon.http("POST", f"/~mcp{query}", request, key=key, headers={"Accept": BOTH, **(headers or {})})


def call_tool(daemon, name, arguments=None, **options):
    return rpc(daemon, "tools/call", {"name": name, "arguments": arguments or {}}, **options).json


def projected(daemon, **options):
    """The tools of `/~mcp` that stand for commands, by the command's path."""
    tools = rpc(daemon, "tools/list", **options).json["result"]["tools"]
    return {
        f"{meta['io.tool-bridge/path']}/{meta['io.tool-bridge/command']}": tool
        for tool in tools
        if (meta := tool.get("_meta"))
    }
