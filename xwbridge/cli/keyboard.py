"""Questions for the person at the terminal."""

import select
import sys
import termios
from collections.abc import Callable, Sequence

from xwbridge.cli.terminal import note

_RECHECK_SECONDS = 1


def has_person() -> bool:
    """Whether somebody sees our questions. Standard input may be a pipe all the same."""
    try:
        with open("/dev/tty", "rb"):
            return sys.stderr.isatty()
    except OSError:
        return False


def choose(question: str, answers: Sequence[str], is_open: Callable[[], bool] = lambda: True) -> str | None:
    """One of `answers`, typed whole or as its first letter. None once the question no longer `is_open`."""
    with open("/dev/tty", "rb", buffering=0) as keyboard:
        while True:
            termios.tcflush(keyboard, termios.TCIFLUSH)  # What was typed earlier answers nothing.
            note(f"{question} [{'/'.join(answers)}] ", nl=False, bold=True)
            typed = b""
            try:
                while not select.select([keyboard], [], [], _RECHECK_SECONDS)[0]:
                    if not is_open():
                        return None
                if not (typed := keyboard.read(4096)):
                    return "no"
            finally:
                if not typed:
                    note()
            for answer in answers:
                if typed.decode(errors="replace").strip().lower() in (answer, answer[0]):
                    return answer
