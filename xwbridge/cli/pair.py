"""`xwbridge pair`."""

import time
from pathlib import Path

import click

from xwbridge.cli.local import data_dir_option, explained
from xwbridge.system.pairing import Pairing


@click.command()
@data_dir_option
@click.option("--recover", is_flag=True, help="Recover an instance, though the daemon waits for set-up.")
def pair(data_dir: Path, recover: bool) -> None:
    """Print the token for setting up or recovering the daemon on this machine.

    It is good for an hour and for one success, and replaces any earlier token.
    """
    with explained():
        issued = Pairing(data_dir).issue(time.time(), "recovery" if recover else None)
    if issued is None:
        raise click.ClickException(f"No daemon waits for set-up or recovery in {data_dir}")
    mode, token = issued
    route = "configure" if mode == "setup" else "recover"
    click.echo(f"Send this as `x-tb-setup-token` to POST /~setup/{route}, within an hour:", err=True)
    click.echo(token)
