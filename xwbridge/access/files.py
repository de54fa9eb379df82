"""Owner-only files that hold key material."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from xwbridge.config import ConfigError


def read_or_create(path: Path, make: Callable[[], str]) -> str:
    """The file's text. A new file is on disk, whole, before anything can come to depend on it."""
    try:
        if not path.exists():
            write_private(path, make() + "\n")
        text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if not text:
        raise ConfigError(f"{path} is empty; restore it, or delete it to have a new one made")
    return text


def write_private(path: Path, text: str) -> None:
    """Replace the file whole, and durably. Blocks."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
    sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file's content, or a directory's entries, are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
