"""The processes under a daemon, as /proc shows them."""

import contextlib
from pathlib import Path


def _read(pid, name):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    return ""


def _state_and_parent(pid):
    return _read(pid, "stat").rpartition(")")[2].split()[:2] or ["Z", "0"]


def is_alive(pid):
    return _state_and_parent(pid)[0] != "Z"


def children(parent):
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
    return [pid for pid in pids if _state_and_parent(pid)[1] == str(parent) and is_alive(pid)]


def descendants(parent):
    return [pid for child in children(parent) for pid in (child, *descendants(child))]


def agents_of(daemon):
    """Each agent's first process, which runs under a keeper of its own."""
    return [pid for keeper in children(daemon.process.pid) for pid in children(keeper)]


def running(parent, text):
    """The descendants whose command line holds this text."""
    return [pid for pid in descendants(parent) if text in command_line(pid)]


def command_line(pid):
    return _read(pid, "cmdline").replace("\0", " ")


def environment(pid):
    return dict(entry.partition("=")[::2] for entry in _read(pid, "environ").split("\0") if entry)
