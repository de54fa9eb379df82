"""Files that are written on this machine: never outside their directory, and never over another."""

import hashlib
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from xwbridge.agents import files
from xwbridge.cli.failure import Exit, Failure


def save_beneath(root: Path, relative: str, content: Iterable[bytes], sha256: str | None) -> str:
    """Follows no link. If another file has the name, `a.txt` becomes `a-2.txt`. Returns its path."""
    wanted = "".join(character if character.isprintable() else "_" for character in relative)
    root.mkdir(parents=True, exist_ok=True)
    with files.parent_of(root := root.resolve(), wanted, create=True) as (directory, _):
        for number in count(1):
            path = PurePosixPath(wanted)
            path = path.with_stem(f"{path.stem}-{number}") if number > 1 else path
            try:
                created = os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=directory)
                break
            except FileExistsError:
                with suppress(OSError), files.open_beneath(root, str(path)) as existing:
                    if hashlib.file_digest(existing, "sha256").hexdigest() == sha256:  # type: ignore[arg-type]
                        return str(path)
        try:
            with open(created, "wb") as file:
                file.writelines(verified(content, sha256))
        except BaseException:
            os.unlink(path.name, dir_fd=directory)
            raise
    return str(path)


def standard_output(as_json: bool) -> BinaryIO:
    """For a file's bytes, which would control a terminal."""
    if sys.stdout.isatty() or as_json:
        raise Failure(Exit.USAGE, "The bytes go to a pipe or a file only, and not with --json")
    return sys.stdout.buffer


def verified(content: Iterable[bytes], sha256: str | None) -> Iterable[bytes]:
    digest = hashlib.sha256()
    for chunk in content:
        digest.update(chunk)
        yield chunk
    if sha256 and digest.hexdigest() != sha256:
        raise Failure(Exit.FAILED, "What was downloaded does not match its checksum")
