"""A listener like the existing XWorkmate adapters: one request at a time on a socket, and no cancel.

The last line of a prompt decides the turn:

    SAY <text>      stream <text>, and answer with it
    QUIET <text>    answer with <text>, and stream nothing
    ACP <text>      stream <text> as an ACP update, and answer with no output
    RESULT <json>   answer with this result
    FRAME <json>    answer with these members beside `id`
    HOLD            stream "holding", and answer once `release` is set
    DROP            close the connection
"""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support import free_port


class Adapter:
    def __init__(self, scheme="ws"):
        self.scheme, self.port = scheme, free_port()
        self.url = f"{scheme}://127.0.0.1:{self.port}/acp" + ("/rpc" if scheme == "http" else "")
        self.settings = {"protocol": "adapter", "url": self.url}
        self.capabilities = {"singleAgent": True, "providers": ["legacy"]}
        self.requests, self.headers = [], []
        self.release = threading.Event()

    def __enter__(self):
        self._server = self._sockets() if self.scheme == "ws" else self._posts()
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.release.set()
        self._server.shutdown()
        if self.scheme == "http":
            self._server.server_close()

    def received(self, method):
        return [request["params"] for request in self.requests if request["method"] == method]

    def _answer(self, request, notify):
        self.requests.append(request)
        if request["method"] == "acp.capabilities":
            return {"result": self.capabilities}
        if request["method"] in ("session.cancel", "session.close"):
            return {"result": {"accepted": True, "cancelled": False}}
        params = request["params"]
        word, _, rest = params["taskPrompt"].splitlines()[-1].partition(" ")
        if word in ("SAY", "HOLD"):
            notify(
                "session.update",
                {"sessionId": params["sessionId"], "type": "delta", "delta": rest or "holding"},
            )
        if word == "ACP":
            chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": rest}}
            notify("session/update", {"sessionId": "the-agent's-own", "update": chunk})
            rest = ""
        if word == "HOLD":
            self.release.wait(60)
        if word in ("RESULT", "FRAME"):
            return {"result": json.loads(rest)} if word == "RESULT" else json.loads(rest)
        return None if word == "DROP" else {"result": {"success": True, "output": rest}}

    def _sockets(self):
        def handle(socket):
            def notify(method, params):
                socket.send(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}))

            self.headers.append(socket.request.headers)
            try:
                for request in map(json.loads, socket):
                    if (answer := self._answer(request, notify)) is None:
                        return
                    socket.send(json.dumps({"id": request["id"], **answer}))
            except ConnectionClosed:
                pass

        return serve(handle, "127.0.0.1", self.port, max_size=None, ping_interval=None, close_timeout=0.1)

    def _posts(adapter):
        class Handler(BaseHTTPRequestHandler):
            def handle(self):
                with contextlib.suppress(ConnectionError):
                    super().handle()

            def do_POST(self):
                adapter.headers.append(self.headers)
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if answer := adapter._answer(request, lambda method, params: None):
                    self.send_response(200)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(json.dumps({"id": request["id"], **answer}).encode())

            def log_message(self, *arguments):
                pass

        return ThreadingHTTPServer(("127.0.0.1", adapter.port), Handler)
