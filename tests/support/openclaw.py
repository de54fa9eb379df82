"""A real OpenClaw gateway on the scripted model. `tests/programs/openclaw.sh` installs it.

with Gateway(directory, model_url) as gateway:
    daemon = Daemon(other_directory, env=gateway.env, providers={"openclaw": gateway.provider})
"""

import contextlib
import http.client
import json
import os
import select
import signal
import socket
import subprocess
import threading

from websockets.sync.client import connect

from tests.support import PROGRAMS, eventually, free_port

#: The releases that speak protocol 4 and protocol 3.
CURRENT, OLDER = RELEASES = ("2026.9.6", "2026.5.2")
TOKEN = "gateway-token-for-tests"
TOKEN_VARIABLE = "OPENCLAW_GATEWAY_TOKEN"

_SWITCHES = (
    *("DO_NOT_TRACK", "OPENCLAW_NO_AUTO_UPDATE", "OPENCLAW_NO_RESPAWN", "OPENCLAW_DISABLE_BONJOUR"),
    *("OPENCLAW_SKIP_CHANNELS", "OPENCLAW_SKIP_CANVAS_HOST", "OPENCLAW_SKIP_GMAIL_WATCHER"),
)


def provider_at(port):
    return {"protocol": "openclaw", "url": f"ws://127.0.0.1:{port}", "token_env": TOKEN_VARIABLE}


class Gateway:
    """It has the agents `main` and `second`. It keeps its port and sessions when started again."""

    def __init__(self, directory, model_url, release=CURRENT):
        self.directory, self.model_url, self.release = directory, model_url, release
        self.port = free_port()
        self.workspace = directory / "workspace"
        #: The daemon's environment and its provider's settings.
        self.env, self.provider = {TOKEN_VARIABLE: TOKEN}, provider_at(self.port)
        self.process = None
        for name in ("home/.openclaw", "tmp", "workspace", "second"):
            (directory / name).mkdir(parents=True, exist_ok=True)
        (directory / "home/.openclaw/openclaw.json").write_text(json.dumps(self._configuration()))

    def start(self):
        node = PROGRAMS.resolve() / "node/bin/node"
        program = PROGRAMS.resolve() / "openclaw" / self.release / "node_modules/openclaw/openclaw.mjs"
        assert program.exists(), "run tests/programs/openclaw.sh first"
        home = self.directory / "home"
        env = {
            "HOME": str(home),
            "TMPDIR": str(self.directory / "tmp"),
            "PATH": f"{node.parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "OPENCLAW_EXEC_SHELL_SNAPSHOT": "0",
            **dict.fromkeys(_SWITCHES, "1"),
        }
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [node, program, "gateway"], env=env, cwd=home, stdout=log, stderr=log, start_new_session=True
            )
        try:
            eventually(self._is_ready, 150)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        """SIGTERM would wait for the runs in progress."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def call(self, method, **params):
        """The payload of one request, made as the gateway's operator."""
        client = {"id": "gateway-client", "mode": "backend", "version": "1", "platform": "linux"}
        hello = {"minProtocol": 3, "maxProtocol": 4, "client": client, "auth": {"token": TOKEN}}
        with connect(f"ws://127.0.0.1:{self.port}", proxy=None, max_size=None, ping_interval=None) as link:
            link.recv(60)
            for name, given in ("connect", {**hello, "scopes": ["operator.admin"]}), (method, params):
                link.send(json.dumps({"type": "req", "id": name, "method": name, "params": given}))
                while (frame := json.loads(link.recv(300))).get("id") != name:
                    pass
                assert frame["ok"], frame
        return frame["payload"]

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()

    def _is_ready(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        with contextlib.closing(connection), contextlib.suppress(OSError):
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        return False

    def _configuration(self):
        model = {"input": ["text", "image"], "contextWindow": 200_000, "maxTokens": 8192}
        reasoning = {"reasoning": True, "compat": {"supportsReasoningEffort": True}}
        mock = {
            "baseUrl": f"{self.model_url}/v1",
            "apiKey": "unused",
            "api": "openai-completions",
            "models": [
                {"id": "scripted", "name": "scripted", **model},
                {"id": "scripted-alt", "name": "scripted-alt", **model, **reasoning},
            ],
        }
        configuration = {
            "gateway": {
                "mode": "local",
                "bind": "loopback",
                "port": self.port,
                "auth": {"mode": "token", "token": TOKEN},
                "controlUi": {"enabled": False},
            },
            "update": {"checkOnStart": False, "auto": {"enabled": False}},
            "discovery": {"mdns": {"mode": "off"}},
            "browser": {"enabled": False},
            "plugins": {"enabled": False},
            # With either tool, a message of the gateway's own follows each prompt and hides its directive.
            "tools": {"deny": ["process", "sessions_spawn"]},
            "logging": {"file": str(self.directory / "tmp/openclaw.log")},
            "models": {"mode": "replace", "providers": {"mock": mock}},
            "agents": {
                "defaults": {
                    "model": {"primary": "mock/scripted"},
                    "workspace": str(self.workspace),
                    "skipBootstrap": True,
                    "heartbeat": {"every": "0m"},
                },
                "list": [
                    {"id": "main", "default": True},
                    {"id": "second", "workspace": str(self.directory / "second")},
                ],
            },
        }
        # An unknown key stops the gateway, and the releases name their off switches differently.
        if self.release == OLDER:
            configuration["models"]["pricing"] = {"enabled": False}
            # Here a session cannot be made to ask, only an agent. `wild` does not.
            configuration["tools"]["exec"] = {"security": "allowlist", "ask": "on-miss"}
            configuration["agents"]["list"].append({"id": "wild", "tools": {"exec": {"security": "full"}}})
        else:
            configuration["models"]["catalogRefresh"] = {"enabled": False}
            configuration["telemetry"] = {"enabled": False}
            configuration["skills"] = {"workshop": {"autonomous": {"mode": "off"}}}
        return configuration


class Cable:
    """A TCP relay to a port, whose connections a test can cut."""

    def __init__(self, port):
        self._target = "127.0.0.1", port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port = self._listener.getsockname()[1]
        self.plugged = True

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def cut(self, *, for_now=False):
        """With `for_now`, new connections fail until `plugged` is set."""
        self.plugged = not for_now
        while self._sockets:
            with contextlib.suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, near):
        with near, contextlib.suppress(OSError), socket.create_connection(self._target) as far:
            self._sockets.append(near)
            while self.plugged:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                (far if source is near else near).sendall(data)
