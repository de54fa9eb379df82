"""What the tests share: a real daemon, its clients, and the programs that it talks to."""

import socket
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
#: Where the scripts in tests/programs install things.
PROGRAMS = ROOT / ".cache" / "programs"


def eventually(check, seconds=20, pause=0.02):
    """The first true value of `check()`. For what another process does in its own time."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
