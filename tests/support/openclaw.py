"""A real OpenClaw gateway on the scripted model. `tests/programs/openclaw.sh` installs it.

with Gateway(directory, model_url) as gateway:
    daemon = Daemon(other_directory, env=gateway.env, providers={"openclaw": gateway.provider})
"""

import contextlib
import http.client
import json
import os
import signal
import subprocess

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
        mock = {
            "baseUrl": f"{self.model_url}/v1",
            "apiKey": "unused",
            "api": "openai-completions",
            "models": [
                {"id": "scripted", "name": "scripted", **model},
                {"id": "scripted-alt", "name": "scripted-alt", "reasoning": True, **model},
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
        else:
            configuration["models"]["catalogRefresh"] = {"enabled": False}
            configuration["telemetry"] = {"enabled": False}
            configuration["skills"] = {"workshop": {"autonomous": {"mode": "off"}}}
        return configuration
