"""Their command lines. The work is imported late, so that `--help` is quick."""

from pathlib import Path
from typing import BinaryIO

import click

from xwbridge.cli.local import data_dir_option, explained


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path))
@data_dir_option
def backup(file: Path, data_dir: Path) -> None:
    """Save the embedded database, the stored files and the keys to FILE, or with - to standard output.

    The daemon may be running. The backup opens everything that the daemon holds, so guard it.
    """
    from xwbridge.cli.backup.archive import save

    with explained():
        save(file, data_dir)


@click.command()
@click.argument("file", type=click.File("rb"))
@data_dir_option
def restore(file: BinaryIO, data_dir: Path) -> None:
    """Unpack the backup FILE into a data directory that is empty or absent."""
    from xwbridge.cli.backup.archive import load

    with explained():
        load(file, data_dir)
    click.echo(f"Restored to {data_dir}", err=True)
