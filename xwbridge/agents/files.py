"""File operations inside a workspace that never follow a link. They block, so run them on a worker.

An agent can replace any entry at any time, so every step is taken from an open directory.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from itertools import count
from pathlib import Path, PurePosixPath
from typing import BinaryIO

#: Tools fill these with files that nobody asked for.
SKIPPED_DIRECTORIES = frozenset(
    [
        ".git",
        ".hg",
        ".svn",
        "node_modules",
        "__pycache__",
        ".venv",
        ".mypy_cache",
        ".pytest_cache",
        ".ruff_cache",
    ]
)
#: An agent or git takes orders from these, so changing one is never just an edit.
CONTROL_NAMES = frozenset(
    [".git", ".codex", ".gemini", ".opencode", ".hermes", ".agents", "opencode.json", "opencode.jsonc"]
)
MAX_DEPTH = 64
MAX_NAME_BYTES = 200

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class TooManyEntries(Exception):
    pass


def changed_files(
    root: Path, since_ns: int, hidden: Collection[str] = (), most_entries: int | None = None
) -> Iterator[tuple[str, os.stat_result]]:
    """Regular files whose inode changed at or after that time. Unlike mtime, that cannot be set back.

    A file with a second hard link is left out, since that link may lie anywhere.
    """
    seen = count()

    def walk(parent: int | None, name: str, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
        with (
            contextlib.suppress(OSError),
            _opened(name, parent) as directory,
            os.scandir(directory) as entries,
        ):
            for entry in entries:
                if next(seen) == most_entries:
                    raise TooManyEntries
                if entry.is_dir(follow_symlinks=False):
                    path = prefix + entry.name
                    skipped = entry.name in SKIPPED_DIRECTORIES or f"{root}/{path}" in hidden
                    if not skipped and prefix.count("/") < MAX_DEPTH:
                        yield from walk(directory, entry.name, f"{path}/")
                elif entry.is_file(follow_symlinks=False):
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except OSError:
                        continue
                    if status.st_ctime_ns >= since_ns and status.st_nlink == 1:
                        yield prefix + entry.name, status

    return walk(None, str(root), "")


def changed_since(root: Path, relative: str, since_ns: int) -> bool:
    """Whether something other than an older regular file is at that path."""
    try:
        with parent_of(root, relative, create=False) as (directory, name):
            status = os.stat(name, dir_fd=directory, follow_symlinks=False)
    except FileNotFoundError:
        return False
    return status.st_ctime_ns >= since_ns or not stat.S_ISREG(status.st_mode)


def open_beneath(root: Path, relative: str) -> BinaryIO:
    with parent_of(root, relative, create=False) as (directory, name):
        file = open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory), "rb")  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError("not a regular file")
    return file


def write_beneath(root: Path, relative: str, source: BinaryIO, mode: int = 0o666) -> None:
    """Replace the file whole, making the folders above it."""
    with parent_of(root, relative, create=True) as (directory, name):
        draft = f".xwbridge-{os.urandom(6).hex()}"
        try:
            with open(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory), "wb"
            ) as file:
                shutil.copyfileobj(source, file)
            os.replace(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=directory)


def add_file(root: Path, name: str, content: bytes) -> str:
    """Save a user's file without replacing another. Returns the name that it got."""
    name = "".join(c for c in name.replace("\\", "/").rpartition("/")[2] if c.isprintable())
    # An agent takes its settings from dot files.
    wanted = PurePosixPath(
        name.strip().lstrip(".").encode()[-MAX_NAME_BYTES:].decode(errors="ignore") or "file"
    )
    with _opened(str(root), None) as directory:
        for number in count(2 if wanted.name.lower() in CONTROL_NAMES else 1):
            name = wanted.name if number == 1 else f"{wanted.stem}-{number}{wanted.suffix}"
            try:
                created = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=directory)
            except FileExistsError:
                with contextlib.suppress(OSError), open_beneath(root, name) as existing:
                    if existing.read(len(content) + 1) == content:
                        break
            else:
                with open(created, "wb") as file:
                    file.write(content)
                break
    return name


@contextlib.contextmanager
def _opened(name: str, parent: int | None) -> Iterator[int]:
    descriptor = os.open(name, _DIRECTORY, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def parent_of(root: Path, relative: str, *, create: bool) -> Iterator[tuple[int, str]]:
    *folders, name = parts = relative.split("/")
    if {"", ".", ".."}.intersection(parts) or "\0" in relative:
        raise OSError(f"{relative!r} is not a path inside the workspace")
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(_opened(str(root), None))
        for folder in folders:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=directory)
            directory = stack.enter_context(_opened(folder, directory))
        yield directory, name
