"""What a data directory knows without its database: whose it is, and which services it has adopted.

This is how a lost database is told from a first start.
"""

import fcntl
import os
import re
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from msgspec.structs import replace

from xwbridge.access.files import write_private
from xwbridge.config import ConfigError, Settings
from xwbridge.storage.direct import SQLITE_FILE, Place, Unusable
from xwbridge.wire import json
from xwbridge.wire.shapes import Shape

FILE = "instance.json"
_LIBPQ_FILES = {"PGPASSFILE": "~/.pgpass", "PGSSLKEY": "~/.postgresql/postgresql.key"}

Operation = Literal["database", "database_credentials", "redis"]


class Adopted(Shape, frozen=True):
    """A URL that came through the API. It gives way once the configuration names a new one."""

    url: str
    instead_of: str


class Journal(Shape, frozen=True):
    operation: Operation
    phase: Literal["running", "failed", "complete"]
    step: Literal["drain", "copy", "alter", "done"]
    started_at: str
    last_error: str | None = None


class Plan(Shape, frozen=True):
    """All that the running operation needs, so that it can be ended after a crash."""

    old_url: str
    new_url: str
    role: str = ""
    password: str = ""
    admin_url: str = ""


class Record(Shape, frozen=True):
    #: Empty until the instance has been ready once.
    instance_id: str = ""
    revision: int = 1
    database: Adopted | None = None
    redis: Adopted | None = None
    #: The URL of a database that an unfinished set-up has written to. Empty for SQLite.
    installing: str | None = None
    journal: Journal | None = None
    plan: Plan | None = None


class Instance:
    """Holds the directory for as long as the process lives. Raises `ConfigError`."""

    def __init__(self, data_dir: Path, settings: Settings, config_file: Path | None = None) -> None:
        self.data_dir, self.settings, self.config_file = data_dir, settings, config_file
        occupy(data_dir)
        self.record = read_record(data_dir)

    @property
    def database_url(self) -> str:
        return _in_force(self.record.database, self.settings.database.url)

    @property
    def redis_url(self) -> str:
        return _in_force(self.record.redis, self.settings.redis.url)

    def private_paths(self) -> list[Path]:
        """The directory first, then what it links to, what libpq reads to log in, and `hidden_paths`."""
        paths = [self.data_dir, *filter(Path.is_symlink, self.data_dir.iterdir())]
        if url := self.database_url:
            named = map(unquote, re.findall(r"\b(?:passfile|sslkey)=([^&\s]+)", url))
            usual = (os.path.expanduser(os.environ.get(name, path)) for name, path in _LIBPQ_FILES.items())
            paths += map(Path, filter(None, (*named, *usual)))
        return [*paths, *self.settings.hidden_paths]

    def place(self, url: str) -> Place:
        return url or self.data_dir / SQLITE_FILE

    def save(self, *, database_url: str | None = None, redis_url: str | None = None, **changes: Any) -> None:
        """Blocks until it is on disk. Adopts the URLs; `changes` are `Record`'s fields."""
        if database_url is not None:
            changes["database"] = Adopted(database_url, self.settings.database.url)
        if redis_url is not None:
            changes["redis"] = Adopted(redis_url, self.settings.redis.url)
        record = replace(self.record, **changes)
        try:
            write_private(self.data_dir / FILE, json.encode(record).decode())
        except OSError as error:
            raise Unusable(f"{FILE}: {error.strerror}") from None
        self.record = record


def occupy(data_dir: Path) -> None:
    """Make the directory if need be, and keep any daemon out of it until this process ends."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(os.open(data_dir, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConfigError(f"{data_dir} is in use by another xwbridge daemon") from None
    except OSError as error:
        raise ConfigError(f"{data_dir}: {error.strerror}") from None


def read_record(data_dir: Path) -> Record:
    path = data_dir / FILE
    try:
        return json.decode(path.read_bytes(), Record)
    except FileNotFoundError:
        return Record()
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except ValueError:
        raise ConfigError(f"{path} is damaged; restore it from a backup") from None


def _in_force(adopted: Adopted | None, configured: str) -> str:
    return adopted.url if adopted and configured in ("", adopted.instead_of) else configured
