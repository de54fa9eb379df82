"""The floor under a tool call: a POST's body goes to the upstream, and its answer back.

It uses the daemon's HTTP server, HTTP client and pipes. To a server it only passes the bytes on.
For an MCP call to a child it also does the least that the daemon must: it hashes the key, reads the request,
checks the arguments, gives the call an id of its own, and notes it for an audit trail.

Usage: python -m bench.floor_call PORT UPSTREAM, where UPSTREAM is an HTTP server's port or `stdio`.
"""

import sys
from collections import deque
from collections.abc import Callable
from hashlib import sha256
from itertools import count
from pathlib import Path
from time import time

import jsonschema_rs
import msgspec
from twisted.internet import reactor
from twisted.internet.protocol import ServerFactory

from bench.stdio_server import COMMAND
from xwbridge.wire import process
from xwbridge.wire.http import HttpClient
from xwbridge.wire.internals.http_server import LeanChannel, LeanRequest
from xwbridge.wire.internals.sockets import write_promptly
from xwbridge.wire.json import encode
from xwbridge.wire.jsonrpc import Frame
from xwbridge.wire.waiting import spawn


class Request(LeanRequest):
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


class ToolCall(msgspec.Struct):
    name: str
    arguments: dict[str, object]


def to_a_child() -> Callable[[Request, bytes], None]:
    def send(request: Request, body: bytes) -> None:
        sha256(request.header(b"authorization")).digest()
        if (frame := read_frame(body)).method != "tools/call":
            request.answer(b"")
            return
        schema.validate((call := read_call(frame.params)).arguments)
        waiting[number := next(numbers)] = request, frame.id, call.name, time()
        child.send(encode({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": call}))

    def answer(line: bytes) -> None:
        request, request_id, name, began = waiting.pop((frame := read_frame(line)).id)
        trail.append((name, began, time()))
        request.answer(encode({"jsonrpc": "2.0", "id": request_id, "result": frame.result}))

    read_frame, read_call = (msgspec.json.Decoder(shape).decode for shape in (Frame, ToolCall))
    schema = jsonschema_rs.validator_for({"properties": {"text": {"type": "string"}}})
    waiting, numbers, trail = {}, count(), deque(maxlen=1000)
    child = process.launch(reactor, COMMAND, {}, Path.cwd())
    child.receiver = answer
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
