"""A device's configuration file. Without entries in it, the device exposes nothing."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from attrs import field, frozen
from msgspec import Meta

from xwbridge.config import ConfigError, Count, McpServerSettings, Positive, travels_in_the_clear
from xwbridge.nodes.device.frames import DEVICE_ID
from xwbridge.wire.addresses import url_problem

KEY_VARIABLE = "XWBRIDGE_DEVICE_KEY"

_NAME = r"[a-z0-9][a-z0-9._+-]*"


@frozen(kw_only=True)
class CommandSettings:
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    #: Whether a caller may add arguments, and choose among the exposed directories to run it in.
    takes_arguments: bool = False
    description: str = ""
    directory: Path | None = None
    pass_env: tuple[str, ...] = ()
    confined: bool = True
    timeout_seconds: Positive = 600


@frozen(kw_only=True)
class DirectorySettings:
    path: Path
    writable: bool = False


@frozen(kw_only=True)
class DeviceSettings:
    url: str = ""
    id: str = ""
    mount_path: str | None = None
    key_file: Path | None = None
    state_dir: Path | None = None
    #: Lets the key travel unencrypted to another machine, as is fine inside a VPN.
    allow_http: bool = False
    poll_seconds: Positive = 5
    #: How many queued operations run at once.
    concurrency: Count = 4
    commands: Mapping[str, CommandSettings] = field(factory=dict)
    directories: Mapping[str, DirectorySettings] = field(factory=dict)
    mcp_servers: Mapping[str, McpServerSettings] = field(factory=dict)

    def check(self, private: list[Path]) -> None:
        """Raises `ConfigError`. No caller may reach what is in `private`."""
        self._check_url()
        if not re.match(DEVICE_ID, self.id):
            raise ConfigError("id: expected letters, digits, dots, underscores or hyphens")
        if not (names := [*self.commands, *self.directories, *self.mcp_servers]):
            raise ConfigError("Nothing is exposed; name a command, a directory or an MCP server")
        for name in names:
            if not re.fullmatch(_NAME, name):
                raise ConfigError(f"{name!r} cannot be a name; use a-z, 0-9, dots, underscores or hyphens")
        if any(
            KEY_VARIABLE in each.pass_env for t in (self.commands, self.mcp_servers) for each in t.values()
        ):
            raise ConfigError(f"pass_env: {KEY_VARIABLE} is the device's own key, which no program may have")
        for directory in self.directories.values():
            _check_directory(directory.path, private)
            if directory.writable:
                self._check_holds_no_program(directory.path)

    def key(self) -> str:
        try:
            text = self.key_file.read_text("utf-8-sig", "replace") if self.key_file else None
        except OSError as error:
            raise ConfigError(f"{self.key_file}: {error.strerror}") from None
        key = (os.environ.get(KEY_VARIABLE, "") if text is None else text).strip()
        if not re.fullmatch(r"[!-~]+", key):
            raise ConfigError(f"Put the device's key, and nothing else, in {self.key_file or KEY_VARIABLE}")
        return key

    def _check_holds_no_program(self, writable: Path) -> None:
        """A caller who can rewrite an allowed program, or the device itself, can run anything."""
        programs = [(each.command[0], each.directory) for each in self.commands.values()]
        programs += [(each.command[0], None) for each in self.mcp_servers.values()]
        for name, directory in (*programs, (__file__, None)):
            found = Path(directory or "", name) if "/" in name else shutil.which(name)
            if found and Path(found).resolve().is_relative_to(writable.resolve()):
                raise ConfigError(f"{writable} cannot be writable: callers could replace the program {found}")

    def _check_url(self) -> None:
        if problem := url_problem(self.url, public_only=False):
            raise ConfigError(f"url: {problem}")
        if travels_in_the_clear(self.url) and not self.allow_http:
            raise ConfigError("url: plain HTTP would expose the key; use https, or set `allow_http` in a VPN")


def _check_directory(path: Path, private: list[Path]) -> None:
    if not path.is_dir():
        raise ConfigError(f"{path} is not a directory")
    exposed = path.resolve()
    for own in (*map(Path.resolve, private), Path("/proc/self")):
        if own.is_relative_to(exposed):
            raise ConfigError(f"{path} cannot be exposed: it holds {own}, which is the device's own")
