"""Files in an exposed directory. No step follows a link. These block, and raise `OSError`."""

import contextlib
import heapq
import os
import stat
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from xwbridge.agents.files import changed_files, open_beneath, parent_of, write_beneath

#: A path from the root, in which a folder ends with a slash, and its status.
Found = tuple[str, os.stat_result]


class Changed(Exception):
    """The file is absent, or is not the version that the writer expected."""


def version_of(status: os.stat_result) -> str:
    return f"{status.st_ino:x}-{status.st_ctime_ns:x}-{status.st_size:x}"


def children(root: Path, folder: str, after: str, limit: int) -> list[Found]:
    """`folder` is empty or ends with a slash."""
    with parent_of(root, f"{folder}*", create=False) as (directory, _), os.scandir(directory) as entries:
        return _first(_described(folder, entries), after, limit)


def matching(root: Path, text: str, after: str, limit: int) -> list[Found]:
    return _first((found for found in changed_files(root, 0) if text in found[0].casefold()), after, limit)


def check_folder(root: Path, folder: str) -> None:
    with parent_of(root, f"{folder}*", create=False):
        pass


def write(root: Path, path: str, content: bytes, if_version: str | None, must_exist: bool) -> os.stat_result:
    """Replace the file whole, keeping its permissions."""
    old = _status(root, path)
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError("not a regular file")
    if must_exist and not old:
        raise FileNotFoundError
    if if_version is not None and if_version != (old and version_of(old)):
        raise Changed
    write_beneath(root, path, BytesIO(content), old.st_mode & 0o777 if old else 0o666)
    with open_beneath(root, path) as file:
        if old:
            os.fchmod(file.fileno(), old.st_mode & 0o777)  # The umask has narrowed them.
        return os.fstat(file.fileno())


def delete(root: Path, path: str) -> None:
    with contextlib.suppress(FileNotFoundError), parent_of(root, path, create=False) as (directory, name):
        os.unlink(name, dir_fd=directory)


def _status(root: Path, path: str) -> os.stat_result | None:
    with contextlib.suppress(FileNotFoundError), parent_of(root, path, create=False) as (directory, name):
        return os.stat(name, dir_fd=directory, follow_symlinks=False)
    return None


def _described(folder: str, entries: Iterator[os.DirEntry[str]]) -> Iterator[Found]:
    for entry in entries:
        with contextlib.suppress(FileNotFoundError):
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                yield f"{folder}{entry.name}/", status
            elif stat.S_ISREG(status.st_mode):
                yield folder + entry.name, status


def _first(found: Iterator[Found], after: str, limit: int) -> list[Found]:
    # A name that is not printable, or not UTF-8, could be neither sent nor asked for.
    return heapq.nsmallest(limit, (each for each in found if each[0] > after and each[0].isprintable()))
