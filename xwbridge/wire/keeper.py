"""Runs one program, confined, and makes sure that nothing it starts is left behind.

Usage: keeper.py WAY[,WAY] HIDDEN_PATH... -- COMMAND...

The daemon holds the other end of descriptor 3. When that closes, on purpose or because the daemon
was killed, or when the program exits, every descendant gets SIGTERM and then SIGKILL. As a
subreaper, the keeper also finds those that left the process group or lost their parent.

It runs as a script and imports only the standard library and `confine`, to stay small.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time

if __name__ == "__main__":  # Without `site`, nothing leads to this package.
    sys.path.append(os.path.join(os.path.dirname(__file__), "../.."))

from xwbridge.wire import confine

LIFELINE = 3
GRACE_SECONDS = 2
_PR_SET_CHILD_SUBREAPER = 36
_WAYS = {"mounts": confine.by_mounts, "landlock": confine.by_landlock}


def start(command: list[str], way: str, hidden: list[str]) -> int:
    """The program's pid. Raises `OSError` if it could not be confined in this way."""
    listen, report = os.pipe()
    if not (program := os.fork()):
        try:
            if hidden:
                _WAYS[way](hidden)
            become(command)
        except OSError as error:
            os.write(report, str(error.strerror).encode())
        finally:
            os._exit(127)
    os.close(report)
    with open(listen) as pipe:
        if problem := pipe.read():
            raise OSError(problem)
    return program


def become(command: list[str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(command[0], command)
    except OSError as error:
        print(f"cannot be run: {error.strerror}", file=sys.stderr)


def start_confined(command: list[str], ways: list[str], hidden: list[str]) -> int:
    problems = []
    for way in ways:
        try:
            return start(command, way, hidden)
        except OSError as error:
            problems.append(f"{way}: {error}")
    sys.exit(
        f"xwbridge cannot hide its keys from it ({'; '.join(problems)}). Allow user namespaces"
        " (on Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0), or see docs/security.md"
    )


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    family = [os.getpid()]
    for member in family:
        family += children.get(member, [])
    return family[1:]


def signal_descendants(number: int) -> None:
    for pid in descendants():
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def reap(exit_codes: dict[int, int], program: int) -> bool:
    """Collect the children that have ended. False once none is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == program:
                exit_codes[program] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def main(ways: list[str], hidden: list[str], command: list[str]) -> int:
    os.setsid()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(LIFELINE, False)
    signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    program = start_confined(command, ways, hidden)
    os.close(0)
    os.close(1)

    exit_codes: dict[int, int] = {}
    while reap(exit_codes, program) and not exit_codes:
        if LIFELINE in select.select([LIFELINE, signals], [], [])[0] or signal.SIGTERM in os.read(
            signals, 512
        ):
            break

    signal_descendants(signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while reap(exit_codes, program) and time.monotonic() < deadline + GRACE_SECONDS:
        if time.monotonic() > deadline:
            signal_descendants(signal.SIGKILL)
        time.sleep(0.02)
    code = exit_codes.get(program, -signal.SIGKILL)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    divider = sys.argv.index("--")
    sys.exit(main(sys.argv[1].split(","), sys.argv[2:divider], sys.argv[divider + 1 :]))
