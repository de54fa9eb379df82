"""What an operator does beside a daemon: the `xwbridge` command, and waiting out a restart."""

import subprocess
import sys
from http.client import HTTPException
from pathlib import Path

from tests.support import eventually
from tests.support.daemon import Daemon
from tests.support.htbp import ok

XWBRIDGE = str(Path(sys.executable).with_name("xwbridge"))


class NewDaemon(Daemon):
    """Started with `--setup`."""

    def command(self, listen=None):
        return [*super().command(listen), "--setup"]


def xwbridge(*arguments, **options):
    return subprocess.run([XWBRIDGE, *map(str, arguments)], capture_output=True, timeout=90, **options)


def succeeds(*arguments, **options):
    run = xwbridge(*arguments, **options)
    assert run.returncode == 0, run.stderr
    return run.stdout


def complaint(*arguments, status, **options):
    run = xwbridge(*arguments, **options)
    [line] = run.stderr.decode().splitlines()
    assert run.returncode == status, line
    return line


def pair(daemon, *options):
    return succeeds("pair", "--data-dir", daemon.data_dir, *options).decode().strip()


def setup(daemon, route, token, **body):
    headers = {"x-tb-setup-token": token}
    if route == "defaults":
        return daemon.http("GET", "/~setup/defaults", key=None, headers=headers)
    return daemon.http("POST", f"/~setup/{route}", body, key=None, headers=headers)


def status(daemon):
    return ok(daemon.http("GET", "/~setup/status", key=None))


def through_restarts(ask):
    """The first true answer. A connection that was accepted just before a restart may be dropped."""

    def attempt():
        try:
            return ask()
        except (ConnectionResetError, BrokenPipeError, HTTPException):
            return None

    return eventually(attempt, 90, pause=0.1)


def wait_until_serving(daemon):
    through_restarts(lambda: daemon.http("GET", "/readyz", key=None).status == 200)
