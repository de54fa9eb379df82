"""How every command fails: a message for a person, an exit code, and with `--json` a line for a program."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import IO, Any

import click

from xwbridge.cli.terminal import clean, explain, say_json

_AS_JSON = "xwbridge.json"


class Exit(IntEnum):
    FAILED = 1
    USAGE = 2
    UNAVAILABLE = 3
    DENIED = 4
    NOT_FOUND = 5
    CONFLICT = 6
    CANCELLED = 130
    PIPE_CLOSED = 141


_OS_ERRORS: dict[type, Exit] = {FileExistsError: Exit.CONFLICT, PermissionError: Exit.DENIED}


class Failure(click.ClickException):
    def __init__(self, status: Exit, message: str, **fields: object) -> None:
        super().__init__(message)
        self.status, self.fields = status, fields
        self.exit_code = status  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        explain(f"Error: {self.message}", fg="red")


def _remember_json(context: click.Context, parameter: click.Parameter, as_json: bool) -> bool:
    context.meta[_AS_JSON] = as_json
    return as_json


#: Eager, so that it is known when another option turns out to be wrong.
json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    is_eager=True,
    callback=_remember_json,
    help="Print JSON, for a program.",
)


def refuse_empty_values() -> None:
    """As from a script's unset variable. The default would be another session, directory or bridge."""
    context = click.get_current_context()
    for parameter in context.command.params:
        value = context.params.get(parameter.name or "")
        values = value if parameter.multiple and value else [value]
        if "" in values and parameter.default != "":
            raise click.BadParameter("it is empty", param=parameter)


def cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


@contextmanager
def reported(context: click.Context) -> Iterator[None]:
    """Around the whole of a command, from the reading of its options on."""
    with _output_may_fail():
        try:
            with _as_failures():
                yield
        except click.ClickException as error:
            status, message = Exit(error.exit_code), error.format_message()
            if context.meta.get(_AS_JSON):
                fields = {"code": status.name.lower(), "message": message, **getattr(error, "fields", {})}
                say_json({"type": "error", **fields}, compact=True)
            if clean(message) != message:  # click's own repeat file names, which an agent may have chosen.
                raise Failure(status, message) from None
            raise


@contextmanager
def _as_failures() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, click.Abort):
        raise Failure(Exit.CANCELLED, "Interrupted") from None
    except UnicodeEncodeError:
        raise Failure(Exit.USAGE, "An argument is not valid UTF-8") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        message = f"{error.filename}: {cause(error)}" if error.filename else cause(error)
        raise Failure(_OS_ERRORS.get(type(error), Exit.FAILED), message) from None


@contextmanager
def _output_may_fail() -> Iterator[None]:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # Its starter closed it.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    try:
        yield
    except BrokenPipeError:
        sys.exit(Exit.PIPE_CLOSED)
    except OSError as error:
        raise Failure(Exit.FAILED, cause(error)) from None
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, and change the exit code.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
