"""A backup is a ZIP file of the data directory."""

import fcntl
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import click

from xwbridge.access import root_key
from xwbridge.access.files import sync
from xwbridge.config import ConfigError
from xwbridge.storage.direct import SQLITE_FILE, survey
from xwbridge.storage.snapshot import take_snapshot
from xwbridge.system import instance, pairing, signpost

_SCRATCH = ".scratch"


def save(file: Path, data_dir: Path) -> None:
    _check_embedded(data_dir)
    with _new_file(file, data_dir) as output, _scratch(data_dir) as scratch:
        for key in take_snapshot(data_dir, scratch):
            click.echo(f"Left out, because it is gone from the disk: blobs/{key}", err=True)
        with ZipFile(output, "w", strict_timestamps=False) as archive:
            for path in filter(_is_kept_as_it_is, sorted(data_dir.iterdir())):
                archive.write(path, path.name)
            for path in filter(Path.is_file, scratch.rglob("*")):
                method = ZIP_DEFLATED if path.name == SQLITE_FILE else None
                archive.write(path, path.relative_to(scratch), method, compresslevel=1)
        _check_embedded(data_dir)  # A move that began meanwhile would leave its plan in the archive.
    if not (data_dir / root_key.FILE).exists():
        click.echo("The root key is not in the backup. Keep XWBRIDGE_ROOT_KEY safe as well.", err=True)


def load(file: BinaryIO, data_dir: Path) -> None:
    instance.occupy(data_dir)
    if any(path.name != _SCRATCH for path in data_dir.iterdir()):
        raise ConfigError(f"{data_dir} is not empty; move it aside, or name another directory")
    data_dir.chmod(0o700)
    with _scratch(data_dir) as scratch:
        _unpack(file, scratch)
        # In this order, a crash leaves a directory that asks for recovery, never one that serves a part.
        for path in sorted(scratch.iterdir(), key=lambda p: (p.name != instance.FILE, p.name == SQLITE_FILE)):
            path.rename(data_dir / path.name)
            sync(data_dir)


def _check_embedded(data_dir: Path) -> None:
    record = instance.read_record(data_dir)
    if not record.instance_id:
        raise ConfigError(f"{data_dir} holds no instance")
    if record.plan:
        raise ConfigError("The daemon is stopped for maintenance; try again afterwards")
    if record.database or not (data_dir / SQLITE_FILE).exists():
        raise ConfigError(
            f"{data_dir} has no embedded database in use; for PostgreSQL, use pg_dump and system/keys/backup"
        )


def _is_kept_as_it_is(path: Path) -> bool:
    return path.is_file() and not path.name.startswith(
        (SQLITE_FILE, "lock", "tmp", pairing.FILE, signpost.FILE)
    )


def _unpack(file: BinaryIO, directory: Path) -> None:
    if not file.seekable():
        raise ConfigError("A backup cannot be read from a pipe; give the file itself")
    try:
        with ZipFile(file) as archive:
            if not {instance.FILE, SQLITE_FILE} <= set(archive.namelist()):
                raise BadZipFile("it holds no instance")
            archive.extractall(directory)
    except (BadZipFile, EOFError, zlib.error) as error:
        raise ConfigError(f"This is not a whole backup of xwbridge: {error}") from None
    if survey(directory / SQLITE_FILE).instance_id != instance.read_record(directory).instance_id:
        raise ConfigError("The backup's database belongs to another instance than its keys")
    for path in directory.rglob("*"):
        sync(path)


@contextmanager
def _new_file(path: Path, data_dir: Path) -> Iterator[BinaryIO]:
    if str(path) == "-":
        yield sys.stdout.buffer
        return
    if path.resolve().is_relative_to(data_dir):
        raise ConfigError("Keep the backup outside the data directory")
    with path.open("xb") as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            path.unlink()
            raise
    sync(path.parent)


@contextmanager
def _scratch(data_dir: Path) -> Iterator[Path]:
    """On the data's own file system, so that files can be linked or moved."""
    (scratch := data_dir / _SCRATCH).mkdir(exist_ok=True)
    try:
        fcntl.flock(os.open(scratch, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConfigError(f"Another backup of {data_dir} is being made") from None
    shutil.rmtree(work := scratch / "work", ignore_errors=True)  # From a run that was killed.
    try:
        work.mkdir()
        yield work
    finally:
        shutil.rmtree(scratch)
