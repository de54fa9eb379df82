"""A client that behaves like the XWorkmate app: one connection for each request."""

import json
import socket
import uuid

from websockets.sync.client import connect

from tests.support import eventually
from tests.support.daemon import APP_KEY

TRANSPORTS = ("websocket", "sse", "json")
STREAMING = ("websocket", "sse")


def envelope(method, params, request_id="r"):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


class Exchange:
    """One request in flight. Reading `result`, `error`, `updates` or `text` waits for its end."""

    def __init__(self, frames, close):
        self._frames, self.close = frames, close
        self.notifications = []
        self._response = None

    def until(self, kind, **fields):
        """Read on to the next update of this type that has these fields."""
        while frame := self._read():
            if fields.items() <= frame["params"].items() and frame["params"].get("type") == kind:
                return frame["params"]
        raise AssertionError(f"no {kind} update before {self._response}")

    @property
    def response(self):
        while self._read():
            pass
        return self._response

    @property
    def result(self):
        assert "result" in self.response, self.response
        return self.response["result"]

    @property
    def error(self):
        assert "error" in self.response, self.response
        return self.response["error"]

    @property
    def seen(self):
        """The updates read so far."""
        return [frame["params"] for frame in self.notifications if frame["method"] == "session.update"]

    @property
    def updates(self):
        assert self.response
        return self.seen

    def of_type(self, kind):
        return [update for update in self.updates if update["type"] == kind]

    @property
    def text(self):
        return "".join(update["delta"] for update in self.of_type("delta"))

    def _read(self):
        if self._response is not None:
            return None
        frame = next(self._frames)
        if "id" in frame:
            self._response = frame
            self.close()
            return None
        self.notifications.append(frame)
        return frame


class App:
    def __init__(self, daemon, transport="sse", key=APP_KEY, path="/acp/rpc"):
        self.daemon, self.transport, self.key, self.path = daemon, transport, key, path

    def socket(self, **options):
        headers = {"Authorization": f"Bearer {self.key}"}
        url = f"ws://127.0.0.1:{self.daemon.port}/acp"
        options["create_connection"] = self.daemon.leaks.socket_class()
        return connect(url, additional_headers=headers, max_size=None, proxy=None, legacy=True, **options)

    def stalled_socket(self):
        """It takes in next to nothing beyond what the test reads."""
        narrow = socket.socket()
        narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        narrow.connect(("127.0.0.1", self.daemon.port))
        return self.socket(sock=narrow, max_queue=1, close_timeout=0.2)

    def request(self, method, /, **params):
        message = json.dumps(envelope(method, params))
        if self.transport == "websocket":
            socket = self.socket(close_timeout=0.2)
            socket.send(message)
            return Exchange(
                (json.loads(frame) for frame in iter(lambda: socket.recv(90), None)), socket.close
            )
        accept = "text/event-stream, application/json" if self.transport == "sse" else "application/json"
        # An iterator is sent in chunks, with no length, as the app sends it.
        body = iter([message.encode()])
        response = self.daemon.open("POST", self.path, body, key=self.key, headers={"Accept": accept})
        if response.headers.get_content_type() == "text/event-stream":
            frames = (json.loads(line[5:]) for line in response if line.startswith(b"data: {"))
            return Exchange(frames, response.close)
        return Exchange(iter([json.load(response)]), response.close)

    def call(self, method, /, **params):
        return self.request(method, **params).result

    def catalogue(self):
        capabilities = self.call("acp.capabilities")
        return {
            e["providerId"]: e for e in capabilities["providerCatalog"] + capabilities["gatewayProviders"]
        }

    def wait_until_ready(self, provider, seconds=60):
        eventually(lambda: self.catalogue()[provider]["enabled"], seconds)

    def thread(self, provider=None, session_id=None):
        return Thread(self, provider, session_id or f"draft:{uuid.uuid4()}")


class Thread:
    """One chat thread."""

    def __init__(self, app, provider, session_id):
        self.app, self.provider, self.id = app, provider, session_id

    def request(self, method, **params):
        return self.app.request(method, **{"sessionId": self.id, "threadId": self.id, **params})

    def call(self, method, **params):
        return self.request(method, **params).result

    def send(self, prompt, *, method="session.start", full_access=False, **params):
        if full_access:
            prompt = f"Execution context:\n- target: agent\n- permission: full-access\n\n{prompt}"
        routing = {"routingMode": "explicit", "explicitProviderId": self.provider} if self.provider else {}
        defaults = {"workingDirectory": "/Users/someone/.xworkmate/threads/draft", "routing": routing}
        return self.request(method, taskPrompt=prompt, **{**defaults, **params})

    def say(self, prompt, **params):
        """The result of a whole turn."""
        return self.send(prompt, **params).result

    def cancel(self):
        return self.call("session.cancel")

    def close(self):
        return self.call("session.close")


def may_prompt(words, permission="default"):
    """What the May build sends as `taskPrompt`."""
    context = f"Execution context:\n- target: agent\n- permission: {permission}"
    return f"Attached files:\n- n.txt\n\n{context}\n\n{words}"


def august_prompt(words, permission="default", workspace="/Users/someone/.xworkmate/threads/draft"):
    return (
        f"TaskThread workspace context:\n- sessionKey: draft\n- currentTaskWorkspace: {workspace}\n"
        f"- localWorkspace: {workspace}\nExecution context:\n- target: agent\n- permission: {permission}\n"
        f"User request:\n{words}"
    )


def words(count):
    """What the scripted agent says when it is told to stream that many."""
    return "".join(f"w{number} " for number in range(count))
