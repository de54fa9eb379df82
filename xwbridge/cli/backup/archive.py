"""A backup is a ZIP file of the data directory."""

import fcntl
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from xwbridge.access import root_key
from xwbridge.access.files import sync
from xwbridge.cli.failure import Exit, Failure
from xwbridge.config import ConfigError
from xwbridge.storage.direct import SQLITE_FILE, survey
from xwbridge.storage.snapshot import take_snapshot
from xwbridge.system import instance, pairing, signpost

_SCRATCH = ".scratch"


class Saved(NamedTuple):
    #: Files that the database names, but that are gone from the disk.
    missing: list[str]
    has_root_key: bool


def save(file: Path | BinaryIO, data_dir: Path) -> Saved:
    _check_embedded(data_dir)
    with _new_file(file, data_dir) as output, _scratch(data_dir) as scratch:
        missing = [f"blobs/{key}" for key in take_snapshot(data_dir, scratch)]
        with ZipFile(output, "w", strict_timestamps=False) as archive:
            for path in filter(_is_kept_as_it_is, sorted(data_dir.iterdir())):
                archive.write(path, path.name)
            for path in filter(Path.is_file, scratch.rglob("*")):
                method = ZIP_DEFLATED if path.name == SQLITE_FILE else None
                archive.write(path, path.relative_to(scratch), method, compresslevel=1)
        _check_embedded(data_dir)  # A move that began meanwhile would leave its plan in the archive.
    return Saved(missing, (data_dir / root_key.FILE).exists())


def load(file: BinaryIO, data_dir: Path) -> None:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        instance.occupy(data_dir)
    except ConfigError as error:
        raise Failure(Exit.CONFLICT, str(error)) from None
    if any(path.name != _SCRATCH for path in data_dir.iterdir()):
        raise Failure(Exit.CONFLICT, f"{data_dir} is not empty; move it aside, or name another directory")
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
        raise Failure(Exit.NOT_FOUND, f"{data_dir} holds no instance")
    if record.plan:
        raise Failure(Exit.UNAVAILABLE, "The daemon is stopped for maintenance; try again afterwards")
    if record.database or not (data_dir / SQLITE_FILE).exists():
        raise Failure(
            Exit.USAGE,
            f"{data_dir} has no embedded database in use; for PostgreSQL, use pg_dump and system/keys/backup",
        )


def _is_kept_as_it_is(path: Path) -> bool:
    return path.is_file() and not path.name.startswith(
        (SQLITE_FILE, "lock", "tmp", pairing.FILE, signpost.FILE)
    )


def _unpack(file: BinaryIO, directory: Path) -> None:
    if not file.seekable():
        raise Failure(Exit.USAGE, "A backup cannot be read from a pipe; give the file itself")
    try:
        with ZipFile(file) as archive:
            if not {instance.FILE, SQLITE_FILE} <= set(archive.namelist()):
                raise BadZipFile("it holds no instance")
            archive.extractall(directory)
    except (BadZipFile, EOFError, zlib.error) as error:
        raise Failure(Exit.USAGE, f"This is not a whole backup of xwbridge: {error}") from None
    if survey(directory / SQLITE_FILE).instance_id != instance.read_record(directory).instance_id:
        raise Failure(Exit.USAGE, "The backup's database belongs to another instance than its keys")
    for path in directory.rglob("*"):
        sync(path)


@contextmanager
def _new_file(path: Path | BinaryIO, data_dir: Path) -> Iterator[BinaryIO]:
    if not isinstance(path, Path):
        yield path
        path.flush()
        return
    if path.resolve().is_relative_to(data_dir):
        raise Failure(Exit.USAGE, "Keep the backup outside the data directory")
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
        raise Failure(Exit.CONFLICT, f"Another backup of {data_dir} is being made") from None
    shutil.rmtree(work := scratch / "work", ignore_errors=True)  # From a run that was killed.
    try:
        work.mkdir()
        yield work
    finally:
        shutil.rmtree(scratch)
