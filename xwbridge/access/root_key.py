"""The root key, which wraps the instance's rings and never enters the database."""

import hashlib
import secrets
from pathlib import Path

from xwbridge.access.files import read_or_create
from xwbridge.access.rings import Material, Ring
from xwbridge.config import ROOT_KEY_VARIABLE, ConfigError, from_variable

FILE = "root-key"
SHORTEST = 32


class WrongRootKey(ConfigError):
    """The root key is missing, or is not the one that wrapped the database's rings."""

    def __init__(self, data_dir: Path) -> None:
        source = ROOT_KEY_VARIABLE if from_variable(ROOT_KEY_VARIABLE) else data_dir / FILE
        super().__init__(
            f"the database's keys do not open with {source}; restore the root key of this instance,"
            f" which replicas share through {ROOT_KEY_VARIABLE}, or recover with a key backup"
        )


def root_ring(data_dir: Path, *, may_create: bool) -> Ring:
    if text := from_variable(ROOT_KEY_VARIABLE):
        if len(text) < SHORTEST:
            raise ConfigError(f"{ROOT_KEY_VARIABLE} needs at least {SHORTEST} random characters")
    elif may_create or (data_dir / FILE).exists():
        text = read_or_create(data_dir / FILE, lambda: secrets.token_hex(32))
    else:
        raise WrongRootKey(data_dir)
    return Ring(Material("root", {"root": hashlib.sha256(text.encode()).digest()}))
