"""From the options of `xwbridge device` to a running device."""

import os
import socket
from pathlib import Path
from typing import Any

import click
from attrs import evolve

from xwbridge.cli.device.settings import CommandSettings, DeviceSettings, DirectorySettings
from xwbridge.config import ConfigError, files_of, load_as
from xwbridge.wire.process import hide_files


def start(
    config: Path | None, allow: tuple[str, ...], read: tuple[Path, ...], write: tuple[Path, ...], **given: Any
) -> None:
    from xwbridge.cli.device.service import run  # It installs the reactor.

    try:
        settings = load_as(DeviceSettings, config) if config else DeviceSettings()
        settings = _with_exposed(
            evolve(settings, **{k: v for k, v in given.items() if v}), allow, read, write
        )
        settings = evolve(settings, id=settings.id or socket.gethostname().partition(".")[0])
        state_home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        state_dir = settings.state_dir or state_home / "xwbridge/device"
        settings.check([path for path in (state_dir, settings.key_file, config) if path])
        hide_files(state_dir, settings.key_file, *files_of(config))
        run(settings, settings.key(), state_dir)
    except ConfigError as error:
        raise click.ClickException(str(error)) from None


def _with_exposed(
    settings: DeviceSettings, allow: tuple[str, ...], read: tuple[Path, ...], write: tuple[Path, ...]
) -> DeviceSettings:
    commands, directories = dict(settings.commands), dict(settings.directories)
    for program in allow:
        found = os.path.abspath(program) if "/" in program else program
        _add(commands, Path(program), CommandSettings(command=(found,), takes_arguments=True))
    for path in dict.fromkeys((*read, *write)):
        _add(directories, path, DirectorySettings(path=path, writable=path in write))
    return evolve(settings, commands=commands, directories=directories)


def _add(table: dict[str, Any], path: Path, entry: object) -> None:
    if table.setdefault(name := "-".join(path.name.lower().lstrip(".").split()), entry) != entry:
        raise ConfigError(f"Two things would be named `{name}`; name them in a configuration file")
