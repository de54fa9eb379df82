"""What the tests share: a real daemon, its clients, and the programs that it talks to."""

import socket
import time
from collections import deque
from pathlib import Path

ROOT = Path(__file__).parents[2]
#: Where the scripts in tests/programs install things.
PROGRAMS = ROOT / ".cache" / "programs"

#: Few enough that `select` and the usual limit of 1,024 files are not reached.
_MAX_RESERVED = 256
_reserved = deque()


def eventually(check, seconds=20, pause=0.02):
    """The first true value of `check()`. For what another process does in its own time."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause)
    return value


def free_port():
    """A port that refuses connections until a server listens on it with `SO_REUSEADDR`, as all of ours do.

    It stays bound, or any connection on the machine could take it while that server starts or restarts.
    """
    if len(_reserved) == _MAX_RESERVED:
        _reserved.popleft().close()
    _reserved.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def memory_mib(pid, field="VmRSS"):
    """`VmHWM` is the peak."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024
