"""An HTTP server on loopback, whose routes a test writes."""

import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

#: A route returns this to close the connection without a word.
DROP = object()
#: A route returns this to say nothing until the server stops.
HANG = object()


@dataclass
class Seen:
    method: str
    #: Path and query, as they were sent.
    target: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def echo(request):
    return {"method": request.method, "target": request.target, "body": request.body.decode()}


class Upstream:
    """`routes` maps a path to a function of `Seen`; other paths `echo`. Use it in a `with`.

    A route returns a JSON value, `(status, headers, body bytes)`, `DROP` or `HANG`.
    """

    def __init__(self, routes=None, tls=None):
        self.routes, self.seen = dict(routes or {}), []
        self.stopped = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.upstream = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def at(self, path):
        """The requests so far for this path."""
        return [seen for seen in self.seen if seen.target.partition("?")[0] == path]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        upstream = self.server.upstream
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        upstream.seen.append(seen := Seen(self.command, self.path, self.headers, body))
        answer = upstream.routes.get(self.path.partition("?")[0], echo)(seen)
        if answer is HANG:
            upstream.stopped.wait()
        if answer is HANG or answer is DROP:
            self.close_connection = True
        elif isinstance(answer, tuple):
            self.reply(*answer)
        else:
            self.reply(200, {"Content-Type": "application/json"}, json.dumps(answer).encode())

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def reply(self, status, headers, body):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        try:
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            self.close_connection = True

    def log_message(self, *args):
        pass
