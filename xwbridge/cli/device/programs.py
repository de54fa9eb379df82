"""The allowed commands. No shell is involved, so an argument is only ever an argument."""

import shlex
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from twisted.internet.defer import TimeoutError

from xwbridge.cli.device.files import Files
from xwbridge.cli.device.settings import CommandSettings
from xwbridge.nodes.device.handlers import Exec
from xwbridge.tree.commands import Arguments, Call, Command, schema_of
from xwbridge.tree.errors import NotDispatched, denied, invalid, parse, unavailable
from xwbridge.wire import json
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.process import Child, Confinement, child_environment, launch
from xwbridge.wire.shapes import Strict

#: Of each output stream. A tool's is less, so that its result fits the mailbox.
SHELL_OUTPUT_BYTES = 1 << 20
TOOL_OUTPUT_BYTES = 96 << 10
MAX_RUNNING = 32
MAX_ARGUMENT_BYTES = 100 << 10


class Fixed(Strict, frozen=True):
    timeout_ms: Annotated[int, Meta(gt=0, le=2**31)] | None = None


class Open(Fixed, frozen=True):
    args: Annotated[tuple[str, ...], Meta(description="Each is passed as it is. There is no shell.")] = ()
    cwd: Annotated[str | None, Meta(description="An exposed directory, or a folder in one: `name/sub`.")] = (
        None
    )


class _Captured(Child):
    exit_code: int | None = None

    def __init__(self, clock: Any, limit: int) -> None:
        super().__init__(clock)
        self.stdout, self.stderr, self.truncated, self._limit = bytearray(), bytearray(), False, limit

    def outReceived(self, data: bytes) -> None:
        self._keep(self.stdout, data)

    def errReceived(self, data: bytes) -> None:
        self._keep(self.stderr, data)

    def processExited(self, reason: Any) -> None:
        self.exit_code = reason.value.exitCode
        super().processExited(reason)

    def _keep(self, output: bytearray, data: bytes) -> None:
        room = self._limit - len(output)
        output += data[:room]
        self.truncated |= len(data) > room


class Programs:
    def __init__(self, reactor: Any, allowed: Mapping[str, CommandSettings], files: Files) -> None:
        self._reactor, self._allowed, self._files = reactor, allowed, files
        self._running = 0

    def tools(self) -> list[Command]:
        """One for each command. Unlike `exec`, a tool can be queued."""
        return [
            Command(
                name=name,
                run=partial(self._run_tool, name),
                description=settings.description or f"Run `{name}`. Gives stdout, stderr and exitCode.",
                input_schema=schema_of(Open if settings.takes_arguments else Fixed),
                effect="destructive",
            )
            for name, settings in self._allowed.items()
        ]

    async def exec(self, arguments: Arguments, call: Call) -> object:
        asked = parse(json.encode(arguments), Exec)
        if len(asked.command) > MAX_ARGUMENT_BYTES:
            raise invalid(f"`command` has at most {MAX_ARGUMENT_BYTES >> 10} KiB")
        try:
            name, *words = shlex.split(asked.command) or [""]
        except ValueError as error:
            raise invalid(f"Bad `command`: {error}") from None
        if name not in self._allowed:
            raise denied(f"This device allows only these commands: {', '.join(self._allowed)}")
        return await self._run(name, Open(asked.timeout_ms, tuple(words), asked.cwd), SHELL_OUTPUT_BYTES)

    async def _run_tool(self, name: str, arguments: Arguments, call: Call) -> object:
        return await self._run(name, parse(json.encode(arguments), Open), TOOL_OUTPUT_BYTES)

    async def _run(self, name: str, asked: Open, limit: int) -> object:
        settings = self._allowed[name]
        if (asked.args or asked.cwd) and not settings.takes_arguments:
            raise denied(f"`{name}` takes no arguments and no `cwd` on this device")
        if any("\0" in word for word in asked.args) or len("".join(asked.args).encode()) > MAX_ARGUMENT_BYTES:
            raise invalid(f"Arguments hold no NUL character, and at most {MAX_ARGUMENT_BYTES >> 10} KiB")
        directory = await self._files.folder(asked.cwd) if asked.cwd else settings.directory or Path.cwd()
        child = self._start([*settings.command, *asked.args], settings, directory, limit)
        seconds = min(settings.timeout_seconds, (asked.timeout_ms or float("inf")) / 1000)
        notes = {}
        try:
            await child.ended.wait().addTimeout(seconds, self._reactor)
        except TimeoutError:
            notes["timedOut"] = True
        finally:
            child.close()
            await child.ended.wait()
        return {
            "stdout": child.stdout.decode(errors="replace"),
            "stderr": child.stderr.decode(errors="replace"),
            "exitCode": child.exit_code,
            **notes,
            **({"truncated": True} if child.truncated else {}),
        }

    def _start(self, command: list[str], settings: CommandSettings, directory: Path, limit: int) -> _Captured:
        if self._running >= MAX_RUNNING:
            raise NotDispatched(f"the device is running {MAX_RUNNING} commands already")
        child = _Captured(self._reactor, limit)
        confinement = Confinement.ANY if settings.confined else Confinement.NONE
        try:
            launch(
                self._reactor, command, child_environment(settings.pass_env), directory, confinement, child
            )
        except Disconnected as error:
            raise unavailable(f"The command did not start: {error}", retryable=True) from None
        child.transport.closeStdin()
        self._running += 1
        child.ended.listen(self._count_end)
        return child

    def _count_end(self, _: None) -> None:
        self._running -= 1
