"""A real `twistd xwbridge` process."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support import eventually, free_port, memory_mib
from tests.support.leaks import BYSTANDER, Leaks

APP_KEY = "app-token-for-tests"
ADMIN_KEY = "tbk_admin-key-for-tests"
TWISTD = str(Path(sys.executable).with_name("twistd"))


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


def to_toml(settings):
    """Nested dictionaries become inline tables; JSON's other values are TOML's too."""

    def value(item):
        return "{" + ", ".join(pairs(item)) + "}" if isinstance(item, dict) else json.dumps(item, default=str)

    def pairs(table):
        return [f"{json.dumps(key)} = {value(item)}" for key, item in table.items()]

    return "\n".join(pairs(settings))


class Daemon:
    """It keeps its directory and port when started again. With no `providers` it runs none.

    A traceback in its log, or one of its secrets in the wrong place, fails the `with` that it runs in.
    """

    def __init__(self, directory, env=None, **settings):
        self.directory = directory
        self.data_dir = directory / "data"
        self.settings = {"providers": {}, **settings}
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory / "home"),
            "BRIDGE_AUTH_TOKEN": APP_KEY,
            "XWBRIDGE_ADMIN_KEY": ADMIN_KEY,
            **BYSTANDER,
            **(env or {}),
        }
        self.leaks = Leaks()
        self.port = 0
        self.process = None
        (directory / "home").mkdir(parents=True, exist_ok=True)
        (directory / "log").touch()

    def command(self, listen=None):
        config = self.directory / "config.toml"
        config.write_text(to_toml({key: value for key, value in self.settings.items() if value is not None}))
        listen = listen or f"tcp:{self.port or free_port()}:interface=127.0.0.1"
        options = ["--listen", listen, "--config", config, "--data-dir", self.data_dir]
        return [TWISTD, "-n", "--pidfile=", "xwbridge", *options]

    def start(self, listen=None):
        earlier = len(self.log)
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(listen), env=self.env, cwd=self.directory, stdout=log, stderr=log
            )

        def listening():
            assert self.process.poll() is None, self.log[earlier:]
            return re.search(r"Listening on (?:unix:\S+|\S+:(\d+))\n", self.log[earlier:])

        self.port = int(eventually(listening, 60)[1] or 0)
        self.leaks.plant_from(self)
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            try:
                self.process.wait(45)
            finally:
                self.process.kill()

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        return self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        try:
            self._search_for_leaks()
        finally:
            self.stop()
        self.leaks.search_log(self.log)
        assert not self.leaks.found, "\n".join(self.leaks.found[:20])
        assert "Traceback" not in self.log, self.log
        assert "Unhandled" not in self.log, self.log

    def _search_for_leaks(self):
        self.leaks.plant_from(self)
        if self.process and self.process.poll() is None:
            self.leaks.search_processes(self.process.pid)
            with suppress(OSError, http.client.HTTPException):  # It may be frozen, or not speak plain HTTP.
                self.http("GET", "/metrics", key=self.env.get("XWBRIDGE_ADMIN_KEY"), timeout=2)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return (self.directory / "log").read_text()

    @property
    def peak_memory(self):
        return memory_mib(self.process.pid, "VmHWM") * 2**20

    def forget_peak_memory(self):
        """Returns the present size, which is the new peak."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")
        return self.peak_memory

    def open(self, method, path, body=None, *, key=APP_KEY, headers=None, timeout=90):
        """A response whose body is still to be read. A dictionary or a list is sent as JSON."""
        sent = {"Connection": "close", **({"Authorization": f"Bearer {key}"} if key else {})}
        if isinstance(body, dict | list):
            body, sent["Content-Type"] = json.dumps(body).encode(), "application/json"
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout)
        connection.response_class = self.leaks.response_class(path)
        connection.request(method, path.removeprefix(self.url), body, {**sent, **(headers or {})})
        return connection.getresponse()

    def http(self, method, path, body=None, **options):
        with self.open(method, path, body, **options) as response:
            return Reply(response.status, response.headers, response.read())
