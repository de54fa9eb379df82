"""A legacy MCP server over HTTP, on a thread of the test's own process, that misbehaves on request."""

import contextlib
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def echo(exchange, arguments):
    return text(arguments.get("text", ""))


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    streaming = False

    def do_POST(self):
        self.message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.session = self.headers["Mcp-Session-Id"]
        self.server.received.append((self.message.get("method"), self.headers, self.message))
        with contextlib.suppress(ConnectionError):
            self.server.handle_message(self)

    def do_GET(self):
        """Finishes the stream that a tool left in `unfinished`."""
        if self.headers["Last-Event-ID"] == "0" and self.server.unfinished:
            self.event(self.server.unfinished.pop())
        else:
            self.respond(404)

    def do_DELETE(self):
        self.server.sessions.discard(self.headers["Mcp-Session-Id"])
        self.respond(200)

    def respond(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def answer(self, headers=None, **outcome):
        message = {"jsonrpc": "2.0", "id": self.message["id"], **outcome}
        if self.streaming:
            self.event(message)
        else:
            self.respond(200, json.dumps(message, indent=1).encode(), **(headers or {}))

    def event(self, message):
        if not self.streaming:
            self.streaming = self.close_connection = True
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
            )
            self.wfile.write(b": a comment\r\n\r\nid: 0\r\nretry: 1\r\ndata:\r\n\r\n")
        lines = json.dumps(message, indent=1).splitlines()
        self.wfile.write("".join(f"data: {line}\r\n" for line in lines).encode() + b"\r\n")

    def progress(self, message):
        params = {"progressToken": self.message["params"]["_meta"]["progressToken"], "progress": 1}
        self.event(
            {"jsonrpc": "2.0", "method": "notifications/progress", "params": params | {"message": message}}
        )

    def drop(self):
        self.close_connection = True

    def log_message(self, *_):
        pass


class ScriptedServer(ThreadingHTTPServer):
    """A tool is a function of the exchange and the arguments. It returns its result, or answers itself."""

    request_queue_size = 128

    def __init__(self, tools=None, *, stateful=False, definitions=None):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.tools = tools or {"echo": echo}
        #: More members for the listing of a tool, by name.
        self.definitions = definitions or {}
        self.stateful, self.sessions, self.forgotten_status = stateful, set(), 404
        self.received, self.unfinished = [], []
        #: Takes over every request, if set.
        self.fault = None
        self.ended = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.ended.set()
        self.shutdown()
        self.server_close()

    def heard(self, method):
        return [(headers, message) for name, headers, message in self.received if name == method]

    def handle_message(self, exchange):
        method, params = exchange.message.get("method"), exchange.message.get("params", {})
        if self.fault:
            self.fault(exchange)
        elif method == "initialize":
            self._initialize(exchange)
        elif self.stateful and exchange.session not in self.sessions:
            exchange.respond(self.forgotten_status if exchange.session else 400)
        elif "id" not in exchange.message or method is None:
            exchange.respond(202)
        elif method == "tools/list":
            exchange.answer(result=self._page(int(params.get("cursor", 0))))
        elif method != "tools/call":
            exchange.answer(error={"code": -32601, "message": "no such method"})
        elif result := self.tools[params["name"]](exchange, params["arguments"]):
            exchange.answer(result=result)

    def _initialize(self, exchange):
        self.sessions.add(session := uuid.uuid4().hex)
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        exchange.answer({"Mcp-Session-Id": session} if self.stateful else {}, result=result)

    def _page(self, start, size=3):
        tools = [
            {"name": name, "description": f"Scripted {name}", "inputSchema": {"type": "object"}}
            | self.definitions.get(name, {})
            for name in list(self.tools)[start : start + size]
        ]
        return {"tools": tools} | (
            {"nextCursor": str(start + size)} if start + size < len(self.tools) else {}
        )
