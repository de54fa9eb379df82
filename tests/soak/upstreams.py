"""An HTTP and an MCP upstream in a process that can be killed. It prints their URLs."""

import sys
import time

from tests.support.mcp.scripted import ScriptedServer, echo
from tests.support.upstream import DROP, Upstream

SLOW_SECONDS = 1


def slow_route(request):
    time.sleep(SLOW_SECONDS)
    return request.json


def slow_tool(exchange, arguments):
    time.sleep(SLOW_SECONDS)
    return echo(exchange, arguments)


def forget(exchange, arguments):
    exchange.server.sessions.clear()
    return echo(exchange, arguments)


if __name__ == "__main__":
    routes = {"/echo": lambda request: request.json, "/slow": slow_route, "/drop": lambda request: DROP}
    tools = {"echo": echo, "slow": slow_tool, "drop": lambda exchange, _: exchange.drop(), "forget": forget}
    with Upstream(routes) as http, ScriptedServer(tools, stateful=True) as mcp:
        print(http.url, mcp.url, flush=True)
        sys.stdin.read()
