"""Takes a stream from the reactor to a temporary file, and holds the sender back when the disk lags.

Uploads to S3 pass through here too: a slow client then holds no connection to S3, and nothing
gets there before its size and checksum have been checked.
"""

import hashlib
from typing import Any

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from xwbridge.storage.blobs_local import Draft, LocalBlobs, disk_errors
from xwbridge.storage.workers import Workers
from xwbridge.wire.waiting import Latch

#: Memory holds two of these: one that is filling and one that is being written.
BATCH_BYTES = 1 << 20


class Spool:
    """`sender` is a push producer. A failure to write is raised by `finish`."""

    def __init__(self, workers: Workers, scratch: LocalBlobs, sender: Any, hashed: bool) -> None:
        self.size = 0
        self._workers, self._scratch, self._sender = workers, scratch, sender
        self._hash = hashlib.sha256() if hashed else None
        self._draft: Draft | None = None
        self._batch: list[bytes] = []
        self._handed_over = 0
        self._paused = False
        self._written = Latch[None]()
        self._written.fire(None)
        self._failure: Failure | None = None

    @property
    def sha256(self) -> str | None:
        """Of the whole stream, once it is finished."""
        return self._hash.hexdigest() if self._hash else None

    def write(self, data: bytes) -> None:
        self._batch.append(data)
        self.size += len(data)
        if self.size - self._handed_over < BATCH_BYTES:
            return
        if self._written.fired:
            self._hand_over()
        elif not self._paused:
            self._paused = True
            self._sender.pauseProducing()

    async def finish(self) -> Draft:
        """The file with everything in it. It lasts until `close`."""
        await self._settled()
        self._hand_over()
        await self._settled()
        if self._failure:
            self._failure.raiseException()
        assert self._draft
        return self._draft

    def close(self) -> None:
        self._batch.clear()
        self._resume()
        self._written.listen(lambda _: self._draft and self._workers.run(self._draft.close))

    async def _settled(self) -> None:
        while not self._written.fired:
            await self._written.wait()

    def _hand_over(self) -> None:
        batch, self._batch, self._handed_over = self._batch, [], self.size
        if not self._failure:
            self._written = Latch()
            writing: Deferred[None] = self._workers.run(self._append, batch)
            writing.addBoth(self._appended, self._written)

    def _append(self, batch: list[bytes]) -> None:
        data = b"".join(batch)  # One call each, so the thread takes the interpreter lock only twice.
        with disk_errors():
            self._draft = self._draft or self._scratch.new_draft()
            self._draft.write(data)
            self._draft.flush()
        if self._hash:
            self._hash.update(data)

    def _appended(self, failure: Failure | None, written: Latch[None]) -> None:
        self._failure = failure
        if self._paused:
            self._hand_over()
            self._resume()
        written.fire(None)

    def _resume(self) -> None:
        if self._paused:
            self._paused = False
            self._sender.resumeProducing()
