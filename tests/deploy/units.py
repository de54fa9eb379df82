"""Starts the shipped units as systemd would, less its sandbox, with their paths under a scratch root."""

import configparser
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

from tests.support import PROGRAMS, ROOT
from tests.support.daemon import Daemon, to_toml

SYSTEMD = ROOT / "systemd"
NOBODY = 65534
_ACTIVATE = 'exec 3<&0 </dev/null; export LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES="$0"; exec "$@"'


def section(unit, name):
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string((SYSTEMD / unit).read_text().replace("\\\n", " "))
    return parser[name]


class Unit(Daemon):
    """`env` stands for its environment file. With `port`, a listening socket, it is socket-activated."""

    def __init__(self, directory, name, env, port=None, instance="", **settings):
        super().__init__(directory, **settings)
        self.service, self._port = section(f"{name}.service", "Service"), port
        self._socket_name = section(f"{name}.socket", "Socket")["FileDescriptorName"]
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notices.bind("")
        self._notices.settimeout(60)
        self.env = {
            **dict(pair.split("=", 1) for pair in self.service.get("Environment", "").split()),
            "PATH": os.environ["PATH"],
            "HOME": str(directory / "home"),
            "NOTIFY_SOCKET": "@" + self._notices.getsockname()[1:].decode(),
            **env,
        }
        line = self.service["ExecStart"].replace("%i", instance).replace("/opt/xwbridge", sys.prefix)
        line = re.sub(r"/etc/xwbridge/\S+\.toml", str(directory / "config.toml"), line)
        line = re.sub(r"/var/lib/[^/]+", str(directory), line)
        line = re.sub(r"\$\$|\$\{(\w+)\}", lambda found: self.env[found[1]] if found[1] else "$", line)
        self._command = shlex.split(line)
        #: A command that the daemon is started through.
        self.wrapper = []

    def launch(self):
        (self.directory / "config.toml").write_text(to_toml(self.settings))
        activate = ["sh", "-c", _ACTIVATE, self._socket_name] if self._port else []
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, *activate, *self._command],
                env=self.env,
                cwd="/",
                umask=int(self.service["UMask"], 8),
                stdin=self._port or subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self.process

    def notice(self):
        """What it tells systemd next."""
        try:
            return self._notices.recv(100).decode()
        except TimeoutError:
            raise AssertionError(self.log) from None

    def start(self):
        self.launch()
        while self.notice() != "READY=1":
            pass
        self.port = int(re.findall(r"Listening on \S+:(\d+)", self.log)[-1])
        return self

    def __exit__(self, *error):
        try:
            super().__exit__(*error)
        finally:
            self._notices.close()


def unprivileged(directory):
    """A wrapper for a command that works in `directory`: another user if possible, never root's rights."""
    if os.geteuid() != 0:
        return []
    try:
        subprocess.run(["unshare", "--mount", "true"], check=True, capture_output=True)
        for path in (directory, *directory.rglob("*")):
            os.chown(path, NOBODY, NOBODY)
    except (OSError, subprocess.CalledProcessError):  # A container, or a namespace that has only one user.
        return ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    needed = (sys.base_prefix, sys.prefix, ROOT, PROGRAMS, _python_of(PROGRAMS / "hermes"), directory)
    script = Path(__file__).with_name("as_user.py")
    return ["unshare", "--mount", sys.executable, "-I", script, str(NOBODY), *needed, "--"]


def _python_of(venv):
    return (venv / "bin/python").resolve().parents[1]
