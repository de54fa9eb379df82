"""`xwbridge pair`."""

import time
from pathlib import Path

import click

from xwbridge.cli.failure import Exit, Failure
from xwbridge.cli.local import on_data_dir
from xwbridge.cli.terminal import note, say, say_json
from xwbridge.system.pairing import Pairing


@click.command()
@click.option("--recover", is_flag=True, help="Recover an instance, though the daemon waits for set-up.")
@on_data_dir
def pair(data_dir: Path, recover: bool, as_json: bool) -> None:
    """Print the token for setting up or recovering the daemon on this machine.

    It is good for an hour and for one success, and replaces any earlier token.
    """
    issued = Pairing(data_dir).issue(time.time(), "recovery" if recover else None)
    if issued is None:
        raise Failure(Exit.UNAVAILABLE, f"No daemon waits for set-up or recovery in {data_dir}")
    mode, token = issued
    if as_json:
        say_json({"mode": mode, "token": token})
        return
    route = "configure" if mode == "setup" else "recover"
    note(f"Send this as `x-tb-setup-token` to POST /~setup/{route}, within an hour:")
    say(token)
