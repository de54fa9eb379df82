"""The command line of `xwbridge device`."""

from pathlib import Path
from typing import Any

import click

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
def device(**options: Any) -> None:
    """Connect this machine to a bridge, as a device.

    It dials out, so it works from behind NAT, and it exposes only what you name.
    """
    from xwbridge.cli.device.start import start  # Not for --help.

    start(**options)
