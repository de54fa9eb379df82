"""What the commands that work on the daemon's data directory have in common."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from xwbridge.cli.failure import Exit, Failure, json_option, refuse_empty_values
from xwbridge.system.signpost import find_data_dir


def on_data_dir(command: Callable[..., None]) -> Callable[..., None]:
    """Adds their options, and passes `data_dir` and `as_json` for them."""

    @json_option
    @click.option(
        "--data-dir", metavar="DIR", help="As the daemon has it.  [default: ~/.local/state/xwbridge/data]"
    )
    @functools.wraps(command)
    def run(data_dir: str | None, **options: Any) -> None:
        from xwbridge.config import ConfigError  # Not for --help.
        from xwbridge.storage.direct import Unusable

        refuse_empty_values()
        found = find_data_dir(data_dir)
        nearest = next(path for path in (found, *found.parents) if os.path.exists(path))
        # The daemon could not read what root leaves there, and root must not follow the daemon's links.
        if os.geteuid() == 0 and (owner := nearest.stat().st_uid) != 0:
            raise Failure(
                Exit.DENIED, f"Run this as the owner of {nearest} (user {owner}), such as with runuser"
            )
        os.umask(0o077)
        try:
            command(found, **options)
        except (ConfigError, Unusable) as error:
            raise Failure(Exit.FAILED, str(error)) from None

    return run
