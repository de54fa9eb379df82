"""What the commands that work on the daemon's data directory have in common."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from xwbridge.config import ConfigError
from xwbridge.system.signpost import find_data_dir


def _own_directory(context: click.Context, parameter: click.Parameter, given: str | None) -> Path:
    data_dir = find_data_dir(given)
    nearest = next(path for path in (data_dir, *data_dir.parents) if os.path.exists(path))
    # The daemon could not read what root leaves there, and root must not follow the daemon's links.
    if os.geteuid() == 0 and (owner := nearest.stat().st_uid) != 0:
        raise click.ClickException(f"Run this as the owner of {nearest} (user {owner}), such as with runuser")
    return data_dir


data_dir_option = click.option(
    "--data-dir",
    metavar="DIR",
    callback=_own_directory,
    help="As the daemon has it.  [default: ~/.local/state/xwbridge/data]",
)


@contextmanager
def explained() -> Iterator[None]:
    from xwbridge.storage.direct import Unusable  # Not for --help.

    os.umask(0o077)
    try:
        yield
    except (ConfigError, Unusable) as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(
            ": ".join(map(str, filter(None, (error.filename, error.strerror))))
        ) from None
