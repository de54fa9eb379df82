"""Bytes under keys: the interface that local files and S3 implement.

A key is a `/`-separated name of our own making, never a user's path. Whatever is known about a
blob besides its size belongs in the database. Every method may raise `StorageFailure`.
"""

from collections.abc import Callable
from typing import BinaryIO, Protocol

from twisted.internet.defer import Deferred

#: Takes the next chunk. If it returns a Deferred, no more comes until that fires.
Sink = Callable[[bytes], Deferred[None] | None]


class NoSuchBlob(Exception):
    """Nothing is stored under that key."""


class Blob(Protocol):
    """One version of a blob, open for reading. Whoever opens it closes it."""

    size: int

    async def stream(self, sink: Sink, start: int, stop: int) -> None:
        """Feed `sink` exactly the bytes `[start:stop]`, or fail."""

    def close(self) -> None: ...


class Blobs(Protocol):
    async def put(self, key: str, content: bytes | BinaryIO) -> int:
        """Store all of `content` or nothing, and return its size once that is durable.

        A file is read from its start, and stays the caller's to close.
        """

    async def open(self, key: str) -> Blob:
        """Raises `NoSuchBlob`."""

    async def delete(self, key: str) -> None:
        """An absent key is no error."""

    async def delete_prefix(self, prefix: str) -> None:
        """Delete every key that starts with `prefix` and a slash."""


async def read_all(blob: Blob) -> bytes:
    """For a blob that is known to be small."""
    chunks: list[bytes] = []
    await blob.stream(chunks.append, 0, blob.size)
    return b"".join(chunks)
