"""`xwbridge executor` with the shipped apply command. The test itself plays systemd."""

import json
import re
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.deploy.units import SYSTEMD, section
from tests.support import eventually, free_port
from tests.support.daemon import TWISTD, Daemon
from tests.support.htbp import Client, allow
from tests.support.operating import XWBRIDGE

DROP_IN = "etc/systemd/system/xwbridge.service.d/deployment.conf"


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


class Host(Daemon):
    """Has the releases `two`, `crashes` and `mute`, and restarts the daemon when `systemctl` asks."""

    def __init__(self, root):
        super().__init__(root)
        self.port, self._asked = free_port(), root / "restart"
        for file in (root / DROP_IN, root / "etc/xwbridge/xwbridge.env"):
            file.parent.mkdir(parents=True)
            file.touch()
        (root / DROP_IN).write_text(f"Environment=XWBRIDGE_LISTEN=tcp:{self.port}:interface=127.0.0.1\n")
        for name, text in {"two": f'exec {TWISTD} "$@"', "crashes": "exit 1", "mute": "exit 0"}.items():
            script(root / f"opt/xwbridge-releases/{name}/bin/twistd", text)
        self.apply = script(root / "apply", f'exec {sys.executable} {SYSTEMD}/apply.py --root {root} "$1"')
        wait = f"while [ -e {self._asked} ]; do sleep 0.05; done; exit $(cat {root}/status)"
        script(root / "bin/systemctl", f'[ "$1" = restart ] || exit 0; touch {self._asked}; {wait}')

    def command(self, listen=None):
        super().command()
        text = (self.directory / DROP_IN).read_text()
        lines = [section("xwbridge.service", "Service")["ExecStart"].replace("/opt/xwbridge", sys.prefix)]
        line = [*lines, *re.findall("ExecStart=(.+)", text)][-1]
        line = line.replace("${XWBRIDGE_LISTEN}", re.search("XWBRIDGE_LISTEN=(.+)", text)[1])
        line = line.replace("/etc/xwbridge/xwbridge.toml", str(self.directory / "config.toml"))
        return shlex.split(line.replace("/var/lib/xwbridge", str(self.directory)))

    def serve_restart(self):
        eventually(self._asked.exists, 60)
        self.stop()
        if "two" in (program := self.command()[0]).split("/") or program == TWISTD:
            self.start()
        status = 0 if self.process.poll() is None else subprocess.call(self.command())
        (self.directory / "status").write_text(str(status))
        self._asked.unlink()

    @contextmanager
    def executor(self, key):
        options = ["--apply", self.apply, "--state-dir", self.directory / "executor", "--poll-seconds", "0.5"]
        env = {"PATH": f"{self.directory}/bin:{self.env['PATH']}", "XWBRIDGE_EXECUTOR_KEY": key}
        with subprocess.Popen([XWBRIDGE, "executor", *options, "--health-seconds", "2"], env=env) as process:
            try:
                yield
            finally:
                process.kill()

    def check(self, **settings):
        given = {"image": "two", "hostPort": self.port, "bindAddress": "127.0.0.1", **settings}
        return subprocess.run([self.apply, "check"], input=json.dumps(given), capture_output=True, text=True)


@pytest.mark.programs
def test_jobs_are_applied_or_rolled_back_even_across_a_crash_of_the_executor(tmp_path):
    with Host(tmp_path) as host:
        admin = Client(host)
        key = admin.mint(allow("system/deployment", "read", "admin")).key
        wanted = {"image": "two", "hostPort": free_port(), "bindAddress": "127.0.0.1"}

        def reaches(*states):
            return eventually(lambda: (s := admin.call("system/deployment/get"))["state"] in states and s, 60)

        def update(**changes):
            revision = reaches("applied", "failed")["revision"]
            admin.call("system/deployment/update", expectedRevision=revision, settings=wanted | changes)

        with host.executor(key):
            update()
            host.serve_restart()
            assert (reaches("applied")["effective"], host.port) == (wanted, wanted["hostPort"])
            update(image="absent")
            assert reaches("failed")["job"]["error"] == "preflight_failed"
            update(image="crashes")
            host.serve_restart()
            host.serve_restart()
            assert reaches("failed")["job"]["error"] == "apply_failed"
            update(image="mute")
            host.serve_restart()
        with host.executor(key):
            while host.process.poll() is not None:
                host.serve_restart()
            failed = reaches("failed")
        assert (failed["job"]["error"], failed["effective"]) == ("health_failed", wanted)
        assert failed["appliedRevision"] == 1


def test_the_apply_command_refuses_what_the_unit_cannot_do(tmp_path):
    host = Host(tmp_path)
    assert host.check().returncode == 0
    assert "not a release" in host.check(image="mute/../two").stderr
    assert "no setting `uiDirectory`" in host.check(uiDirectory="/srv").stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in host.check(hostPort=taken.getsockname()[1]).stderr
    (tmp_path / "etc/xwbridge/xwbridge.env").write_text("XWBRIDGE_LISTEN=ssl:8443\n")
    assert "sets XWBRIDGE_LISTEN" in host.check().stderr
