"""Their command lines. The work is imported late, so that `--help` is quick."""

from pathlib import Path
from typing import BinaryIO

import click

from xwbridge.cli.local import on_data_dir
from xwbridge.cli.saving import standard_output
from xwbridge.cli.terminal import confirm, note, say_json


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path))
@on_data_dir
def backup(data_dir: Path, file: Path, as_json: bool) -> None:
    """Save the embedded database, the stored files and the keys to FILE, or with - to standard output.

    The daemon may be running. The backup opens everything that the daemon holds, so guard it.
    """
    from xwbridge.cli.backup.archive import save

    saved = save(standard_output(as_json) if str(file) == "-" else file, data_dir)
    if as_json:
        say_json({"savedAs": str(file), "missing": saved.missing, "hasRootKey": saved.has_root_key})
        return
    for path in saved.missing:
        note(f"Left out, because it is gone from the disk: {path}")
    if not saved.has_root_key:
        note("The root key is not in the backup. Keep XWBRIDGE_ROOT_KEY safe as well.")


@click.command()
@click.argument("file", type=click.File("rb"))
@on_data_dir
def restore(data_dir: Path, file: BinaryIO, as_json: bool) -> None:
    """Unpack the backup FILE into a data directory that is empty or absent."""
    from xwbridge.cli.backup.archive import load

    load(file, data_dir)
    confirm(f"Restored to {data_dir}", {"dataDir": str(data_dir)}, as_json)
