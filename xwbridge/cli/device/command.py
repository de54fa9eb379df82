"""The command line of `xwbridge device`."""

import os
import socket
from pathlib import Path
from typing import Any

import click
from attrs import evolve

from xwbridge.cli.device.settings import CommandSettings, DeviceSettings, DirectorySettings
from xwbridge.config import ConfigError, files_of, load_as
from xwbridge.wire.process import hide_files

_PATH = click.Path(path_type=Path, resolve_path=True)


@click.command()
@click.option("--config", type=_PATH, help="A configuration file (TOML). The other options add to it.")
@click.option("--url", help="The bridge, like https://bridge.example.com.")
@click.option("--id", help="This device's name in the tree.  [default: the host name]")
@click.option("--key-file", type=_PATH, help="Holds the device's key.  [default: $XWBRIDGE_DEVICE_KEY]")
@click.option("--state-dir", type=_PATH, help="For the journal.  [default: ~/.local/state/xwbridge/device]")
@click.option("--allow", multiple=True, metavar="PROGRAM", help="Let callers run it, with any arguments.")
@click.option("--read", multiple=True, type=_PATH, metavar="DIR", help="Let callers read its files.")
@click.option("--write", multiple=True, type=_PATH, metavar="DIR", help="Let them change its files as well.")
def device(
    config: Path | None, allow: tuple[str, ...], read: tuple[Path, ...], write: tuple[Path, ...], **given: Any
) -> None:
    """Connect this machine to a bridge, as a device.

    It dials out, so it works from behind NAT, and it exposes only what you name.
    """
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
