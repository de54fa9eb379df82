"""A real Redis server, on loopback only."""

import socket
import subprocess

import pytest

from tests.support import PROGRAMS, eventually, free_port

PASSWORD = "redis-password-for-tests"
URL_VARIABLE = "REDIS_URL"


class Redis:
    """It keeps its port when started again, and nothing else."""

    def __init__(self, directory, pem=None):
        """With `pem`, a key and its certificate for `localhost`, it speaks only TLS."""
        self.directory, self.port, self._pem = directory, free_port(), pem
        scheme, host = ("rediss", "localhost") if pem else ("redis", "127.0.0.1")
        self.url = f"{scheme}://:{PASSWORD}@{host}:{self.port}"
        directory.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        options = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", "", "--requirepass", PASSWORD]
        if self._pem:
            options += ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"]
            options += ["--tls-cert-file", self._pem, "--tls-key-file", self._pem]
        with (self.directory / "log").open("ab") as log:
            command = [PROGRAMS / "redis/bin/redis-server", *options]
            self.process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
        eventually(self._listens)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def _listens(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    """For all the tests that leave it running."""
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server
