"""All that the commands print. What agents and tools wrote stays text: it never controls the terminal."""

import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from os import environ
from textwrap import TextWrapper
from typing import Any

import click
import msgspec

from xwbridge.wire import json

# C0 but for tab and newline, DEL, C1, line separators, and all that reorders text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def clean(text: str) -> str:
    """Controls are spelled out rather than dropped, so that nothing is hidden."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def exact(text: str) -> str:
    """For what a person approves. Characters without a shape of their own are spelled out as well."""
    return "".join(
        each if each.isprintable() or each in "\t\n" else ascii(each)[1:-1] for each in clean(text)
    )


def one_line(text: str, width: int = 0) -> str:
    line = clean(" ".join(text.split()))
    return f"{line[: width - 1]}…" if 0 < width < len(line) else line


def columns() -> int:
    """How much fits on a line, or 0 where nothing need be cut."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 0


def say(text: str = "", *, nl: bool = True, err: bool = False, **style: Any) -> None:
    stream = sys.stderr if err else sys.stdout
    text = clean(text).encode(stream.encoding, "backslashreplace").decode(stream.encoding)
    coloured = style and not environ.get("NO_COLOR") and environ.get("TERM") != "dumb"
    click.echo(click.style(text, **style) if coloured else text, nl=nl, err=err)


def note(text: str = "", **style: Any) -> None:
    """For a person. Standard output is kept for what was asked for."""
    say(text, err=True, **style)


def explain(text: str, **style: Any) -> None:
    """A `note` in sentences, broken between words on a terminal."""
    note(wrapped(text) if sys.stderr.isatty() else text, **style)


def wrapped(text: str, margin: str = "") -> str:
    wrapper = TextWrapper(
        min(shutil.get_terminal_size((100, 0)).columns, 120),
        margin,
        margin,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(map(wrapper.fill, clean(text).strip().split("\n")))


def say_json(value: object, *, compact: bool = False) -> None:
    """Nothing is lost: controls become JSON's own escapes."""
    text = msgspec.json.format(json.encode(value), indent=-1 if compact else 2).decode(errors="replace")
    click.echo(_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode())


def confirm(message: str, answer: object, as_json: bool) -> None:
    """Say that a change was made."""
    if as_json:
        say_json(answer)
    else:
        note(message)


def table(
    titles: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "", cut: bool = True
) -> None:
    """With `cut`, the last column is made to fit a terminal."""
    lines = [[one_line(str(cell)) for cell in row] for row in rows]
    if not lines:
        note(empty)
        return
    widths = [max(map(len, column)) for column in zip(titles, *lines, strict=True)]
    room = cut and columns() and max(24, columns() - sum(width + 2 for width in widths[:-1]))
    for line in (titles, *lines):
        cells = [*map(str.ljust, line[:-1], widths), one_line(line[-1], room)]
        say("  ".join(cells).rstrip(), **({"bold": True} if line is titles else {}))


def local_time(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M")
