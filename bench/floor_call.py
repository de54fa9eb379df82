"""The floor under a tool call: a POST's body goes to the upstream, and its answer back.

It uses the daemon's HTTP server, HTTP client and pipes. It checks no key, and reads no JSON.

Usage: python -m bench.floor_call PORT UPSTREAM, where UPSTREAM is an HTTP server's port or `stdio`.
"""

import sys
from collections import deque
from collections.abc import Callable
from pathlib import Path

from twisted.internet import reactor
from twisted.internet.protocol import ServerFactory
from twisted.web import http

from bench.stdio_server import COMMAND
from xwbridge.wire import process
from xwbridge.wire.http import HttpClient
from xwbridge.wire.internals.http_server import LeanChannel
from xwbridge.wire.internals.sockets import write_promptly
from xwbridge.wire.waiting import spawn


class Request(http.Request):
    def requestReceived(self, command: bytes, path: bytes, version: bytes) -> None:
        pass_on(self, self.content.getvalue())

    def answer(self, body: bytes) -> None:
        self.setHeader(b"Content-Length", b"%d" % len(body))
        self.write(body)
        self.finish()


class Connection(LeanChannel):
    requestFactory = Request

    def connectionMade(self) -> None:
        write_promptly(self.transport)
        self.factory = None  # Or Twisted would have it log each request.
        super().connectionMade()


def to_a_child() -> Callable[[Request, bytes], None]:
    def send(request: Request, body: bytes) -> None:
        if b'"id"' in body:
            waiting.append(request)
            child.send(body)
        else:
            request.answer(b"")

    child, waiting = process.launch(reactor, COMMAND, {}, Path.cwd()), deque()
    child.receiver = lambda line: waiting.popleft().answer(line)
    return send


def to_a_server(port: str) -> Callable[[Request, bytes], object]:
    async def post(request: Request, body: bytes) -> None:
        response = await client.request("POST", f"http://127.0.0.1:{port}/echo", {}, body, timeout=30)
        request.answer(response.body)

    client = HttpClient(reactor)
    return lambda request, body: spawn(post(request, body))


if __name__ == "__main__":
    port, upstream = sys.argv[1:]
    pass_on = to_a_child() if upstream == "stdio" else to_a_server(upstream)
    reactor.listenTCP(int(port), ServerFactory.forProtocol(Connection), 4096, "127.0.0.1")
    reactor.run()
