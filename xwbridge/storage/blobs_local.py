"""Blobs as owner-only files. Each is written aside, synced, and then renamed into place."""

import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import Any, BinaryIO

from twisted.logger import Logger

from xwbridge.storage.blobs import Blob, NoSuchBlob, Sink
from xwbridge.storage.database import StorageFailure
from xwbridge.storage.reserve import require_room
from xwbridge.storage.workers import Workers

CHUNK_BYTES = 512 << 10
#: A file up to this size is read as it is opened: a trip to a thread costs more than the read.
SMALL_BYTES = 64 << 10

log = Logger()


@contextmanager
def disk_errors() -> Iterator[None]:
    """Clients learn the cause; only the log learns the path."""
    try:
        yield
    except OSError as error:
        log.error("File storage failed: {error}", error=error)
        raise StorageFailure(f"the bridge's storage failed: {error.strerror}") from None


class FileBlob:
    """Any open file as a `Blob`, which then owns it. Construct it on a worker thread."""

    def __init__(self, workers: Workers, file: BinaryIO) -> None:
        self._workers, self._file = workers, file
        self.size = os.fstat(file.fileno()).st_size

    async def stream(self, sink: Sink, start: int, stop: int) -> None:
        while start < stop:
            chunk = await self._workers.run(self._read, start, min(stop - start, CHUNK_BYTES))
            start += len(chunk)
            if pause := sink(chunk):
                await pause

    def close(self) -> None:
        self._workers.run(self._file.close)  # The last close of a deleted file frees its blocks.

    def _read(self, start: int, length: int) -> bytes:
        with disk_errors():
            self._file.seek(start)
            if chunk := self._file.read(length):
                return chunk
        raise StorageFailure("the file became shorter while it was being read")


class _SmallBlob:
    def __init__(self, content: bytes) -> None:
        self._content, self.size = content, len(content)

    async def stream(self, sink: Sink, start: int, stop: int) -> None:
        if pause := sink(self._content[start:stop]):
            await pause

    def close(self) -> None:
        """Its file is closed already."""


class Draft(io.BufferedRandom):
    """A new file that disappears on closing, unless it was saved."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "x+", opener=_owner_only))
        self._path = path

    def write(self, data: Any) -> int:
        require_room(self._path.parent, len(data))
        return super().write(data)

    def save_as(self, path: Path) -> int:
        self.flush()
        os.fsync(self.fileno())
        _make_directory(path.parent)
        self._path.replace(path)
        _sync_directory(path.parent)
        return os.fstat(self.fileno()).st_size

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        with suppress(OSError):  # Bytes that could not be flushed belong to a file that is gone.
            super().close()


class LocalBlobs:
    """Create it before the reactor runs. It takes `root` for itself."""

    def __init__(self, workers: Workers, root: Path) -> None:
        self._workers, self._root = workers, root
        self._unfinished = root / ".unfinished"
        shutil.rmtree(self._unfinished, ignore_errors=True)
        _make_directory(self._unfinished)

    async def put(self, key: str, content: bytes | BinaryIO) -> int:
        return await self._workers.run(self.put_blocking, key, content)

    def put_blocking(self, key: str, content: bytes | BinaryIO) -> int:
        """`put`, for a caller that is on a worker thread already."""
        path = self._path(key)
        with disk_errors():
            if isinstance(content, Draft):
                return content.save_as(path)
            with self.new_draft() as draft:
                if isinstance(content, bytes):
                    draft.write(content)
                else:
                    content.seek(0)
                    shutil.copyfileobj(content, draft, CHUNK_BYTES)
                return draft.save_as(path)

    def new_draft(self) -> Draft:
        """Blocks. `put` moves a draft into place without copying it."""
        return Draft(self._unfinished / token_hex(16))

    async def open(self, key: str) -> Blob:
        return await self._workers.run(self._open, self._path(key))

    async def delete(self, key: str) -> None:
        await self._workers.run(_remove, os.unlink, self._path(key))

    async def delete_prefix(self, prefix: str) -> None:
        await self._workers.run(_remove, shutil.rmtree, self._path(prefix))

    def _path(self, key: str) -> Path:
        if any(not segment or segment.startswith(".") for segment in key.split("/")):
            raise ValueError(f"{key!r} is not a blob key")
        return self._root / key

    def _open(self, path: Path) -> Blob:
        with disk_errors():
            try:
                file = path.open("rb")
            except FileNotFoundError:
                raise NoSuchBlob from None
            if (blob := FileBlob(self._workers, file)).size > SMALL_BYTES:
                return blob
            with file:
                return _SmallBlob(file.read())


def _owner_only(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        _sync_directory(path.parent)


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(remove: Callable[[Path], None], path: Path) -> None:
    with disk_errors(), suppress(FileNotFoundError):
        remove(path)
