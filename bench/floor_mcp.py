"""The floor under a call of a stdio MCP server: a POST's body goes to the child, and its next line back.

It uses the daemon's HTTP channel and pipes, and reads no JSON.

Usage: python -m bench.floor_mcp PORT
"""

import sys
from collections import deque
from pathlib import Path

from twisted.internet import reactor
from twisted.internet.protocol import ServerFactory
from twisted.web import http

from bench.stdio_server import COMMAND
from xwbridge.wire import process
from xwbridge.wire.internals.http_server import LeanChannel
from xwbridge.wire.internals.sockets import write_promptly

waiting: deque["Request"] = deque()


class Request(http.Request):
    def requestReceived(self, command: bytes, path: bytes, version: bytes) -> None:
        if b'"id"' in (body := self.content.getvalue()):
            waiting.append(self)
            child.send(body)
        else:
            self.answer(b"")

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


if __name__ == "__main__":
    child = process.launch(reactor, COMMAND, {}, Path.cwd())
    child.receiver = lambda line: waiting.popleft().answer(line)
    reactor.listenTCP(int(sys.argv[1]), ServerFactory.forProtocol(Connection), 4096, "127.0.0.1")
    reactor.run()
