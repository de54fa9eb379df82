"""A stand-in for the OpenClaw gateway, for faults that the real one cannot be made to show.

A test takes each run from `runs` and plays it out, and may replace the payloads in `answers`.
"""

import contextlib
import json
import queue
import threading
import time
from dataclasses import dataclass

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.openclaw import TOKEN, TOKEN_VARIABLE, provider_at


def now_ms():
    return int(time.time() * 1000)


def message(text, role="assistant", **fields):
    return {"role": role, "content": [{"type": "text", "text": text}], "timestamp": now_ms() + 1, **fields}


class Refusal(Exception):
    def __init__(self, code, text, /, retryable=False, **details):
        self.error = {"code": code, "message": text, "retryable": retryable, "details": details}


@dataclass
class Run:
    gateway: "ScriptedGateway"
    socket: object
    request: dict

    @property
    def params(self):
        return self.request["params"]

    @property
    def id(self):
        return self.params["idempotencyKey"]

    def say(self, text, state="delta", **fields):
        self.emit("chat", state=state, message=message(text), **fields)

    def emit(self, event, **fields):
        self.gateway.emit(event, {"runId": self.id, "sessionKey": self.params["sessionKey"], **fields})

    def finish(self, text, **meta):
        self.say(text, "final")
        self.answer(status="ok", result={"payloads": [{"text": text}], "meta": {"agentMeta": meta}})

    def answer(self, **payload):
        _send(self.socket, type="res", id=self.request["id"], ok=True, payload=payload)


class ScriptedGateway:
    def __init__(self):
        self.runs = queue.Queue()
        self.requests = []
        self.started_at = now_ms() - 60_000
        #: None grants what is asked for.
        self.scopes = None
        self.tick_ms = 30_000
        #: By method: a payload, or a function of the params, which may raise `Refusal`. None is silence.
        self.answers = {
            "connect": self.hello,
            "agents.list": {
                "defaultId": "main",
                "agents": [{"id": "main", "workspace": "/absent/workspace"}],
            },
            "sessions.describe": {"session": {"sessionId": "s1", "permissionMode": "guarded"}},
            "agent": {"status": "accepted"},
            "chat.send": {"status": "started"},
            "chat.abort": {"aborted": True},
            "agent.wait": lambda params: time.sleep(0.02) or {"status": "timeout"},
            "chat.history": {"messages": [], "sessionInfo": {}},
            "exec.approval.list": [],
        }
        self._sockets = set()
        self._server = serve(self._serve, "127.0.0.1", 0, max_size=None, close_timeout=0.1)
        self.port = self._server.socket.getsockname()[1]
        self.env, self.provider = {TOKEN_VARIABLE: TOKEN}, provider_at(self.port)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.drop()
        self._server.shutdown()

    def next_run(self):
        return self.runs.get(timeout=30)

    def asked(self, method):
        return [request["params"] for request in self.requests if request["method"] == method]

    def emit(self, event, payload):
        for socket in list(self._sockets):
            _send(socket, type="event", event=event, payload=payload)

    def drop(self):
        for socket in list(self._sockets):
            socket.close(1012, "service restart")

    def restart(self):
        self.started_at = now_ms() + 5
        time.sleep(0.01)
        self.drop()

    def hello(self, params):
        return {
            "protocol": 4,
            "auth": {"scopes": params["scopes"] if self.scopes is None else self.scopes},
            "policy": {"tickIntervalMs": self.tick_ms, "maxPayload": 1 << 20},
            "snapshot": {"uptimeMs": now_ms() - self.started_at},
        }

    def _serve(self, socket):
        self._sockets.add(socket)
        _send(socket, type="event", event="connect.challenge", payload={"nonce": "n", "ts": now_ms()})
        with contextlib.suppress(ConnectionClosed):
            for frame in socket:
                self._answer(socket, json.loads(frame))
        self._sockets.discard(socket)

    def _answer(self, socket, request):
        self.requests.append(request)
        if request["method"] == "connect":
            socket.scopes = request["params"]["scopes"]
        answer = self.answers.get(request["method"], {})
        try:
            payload = answer(request["params"]) if callable(answer) else answer
        except Refusal as refusal:
            _send(socket, type="res", id=request["id"], ok=False, error=refusal.error)
            return
        if payload is not None:
            _send(socket, type="res", id=request["id"], ok=True, payload=payload)
        if request["method"] in ("agent", "chat.send"):
            self.runs.put(Run(self, socket, request))


def _send(socket, **frame):
    with contextlib.suppress(ConnectionClosed):
        socket.send(json.dumps(frame))
