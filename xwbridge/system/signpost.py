"""How the `xwbridge` command finds the daemon on its machine: by a file in the data directory.

The daemon holds a lock on the file while it listens. Without that, whoever took its port next would be
sent the admin key.
"""

import fcntl
import os
import tempfile
from pathlib import Path
from typing import BinaryIO

from xwbridge.wire import json
from xwbridge.wire.shapes import Shape

FILE = "daemon.json"
DATA_DIR_VARIABLE = "XWBRIDGE_DATA_DIR"


class Signpost(Shape, frozen=True):
    url: str
    config_file: str | None = None


def find_data_dir(given: str | Path | None) -> Path:
    state_home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    chosen = given or os.environ.get(DATA_DIR_VARIABLE) or state_home / "xwbridge/data"
    return Path(os.path.realpath(os.path.expanduser(chosen)))


def put_up(data_dir: Path, signpost: Signpost) -> BinaryIO:
    """It counts until the returned file is closed, or the process ends."""
    descriptor, draft = tempfile.mkstemp(dir=data_dir)
    file = os.fdopen(descriptor, "wb", buffering=0)
    fcntl.flock(file, fcntl.LOCK_EX)
    file.write(json.encode(signpost))
    os.replace(draft, data_dir / FILE)
    return file


def read(data_dir: Path) -> tuple[Signpost | None, bool]:
    """What the latest daemon left, and whether it still listens. Raises `OSError`."""
    try:
        with (data_dir / FILE).open("rb") as file:
            signpost = json.decode(file.read(), Signpost)
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return signpost, True
            return signpost, False
    except (FileNotFoundError, ValueError):
        return None, False
