"""Finds out whether a back end keeps what it is given, by using it."""

from collections.abc import Coroutine
from contextlib import closing
from secrets import token_bytes, token_hex
from typing import Any

from twisted.internet.defer import Deferred, TimeoutError

from xwbridge.storage.blobs import Blobs, NoSuchBlob, read_all
from xwbridge.storage.database import StorageFailure
from xwbridge.storage.s3.bucket import Bucket
from xwbridge.system.storage.shapes import Trial
from xwbridge.wire.shapes import timestamp

CHECK_SECONDS = 30


async def try_out(clock: Any, blobs: Blobs) -> Trial:
    """The checks run in order, and those after one that fails count as failed."""
    probe = _Probe(blobs)
    checks = {"write": probe.write, "read": probe.read, "range": probe.read_range}
    if isinstance(blobs, Bucket):
        conditions = _BucketProbe(blobs, probe.key)
        checks |= {"list": conditions.list, "ifNoneMatch": conditions.create, "ifMatch": conditions.replace}
    passed, problem = {}, ""
    for name, check in checks.items():
        problem = problem or await _problem(clock, name, check())
        passed[name] = not problem
    left = await _problem(clock, "delete", probe.delete())
    return Trial(timestamp(clock.seconds()), passed, not left, problem or left)


async def _problem(clock: Any, name: str, check: Coroutine[Any, Any, bool]) -> str:
    try:
        right = await Deferred.fromCoroutine(check).addTimeout(CHECK_SECONDS, clock)
        cause = "" if right else "the answer was wrong"
    except NoSuchBlob:
        cause = "the object was not found"
    except StorageFailure as failure:
        cause = str(failure)
    except TimeoutError:
        cause = f"no answer within {CHECK_SECONDS} s"
    return cause and f"the check `{name}` failed: {cause}"


class _Probe:
    def __init__(self, blobs: Blobs) -> None:
        self.key = f"trials/{token_hex(16)}"
        self._blobs, self._content = blobs, token_bytes(4096)

    async def write(self) -> bool:
        return await self._blobs.put(self.key, self._content) == len(self._content)

    async def read(self) -> bool:
        with closing(await self._blobs.open(self.key)) as blob:
            return blob.size == len(self._content) and await read_all(blob) == self._content

    async def read_range(self) -> bool:
        chunks: list[bytes] = []
        with closing(await self._blobs.open(self.key)) as blob:
            await blob.stream(chunks.append, 100, 200)
        return b"".join(chunks) == self._content[100:200]

    async def delete(self) -> bool:
        await self._blobs.delete(self.key)
        try:
            (await self._blobs.open(self.key)).close()
        except NoSuchBlob:
            return True
        return False


class _BucketProbe:
    """Some S3 servers accept a condition and ignore it, so each must also be seen to refuse."""

    def __init__(self, bucket: Bucket, existing_key: str) -> None:
        self._bucket, self._key = bucket, existing_key

    async def list(self) -> bool:
        return self._key in (await self._bucket.keys(self._key, 10)).names

    async def create(self) -> bool:
        if await self._writes("If-None-Match", "*"):
            return False
        await self._bucket.delete(self._key)
        return await self._writes("If-None-Match", "*")

    async def replace(self) -> bool:
        etag = (await self._bucket.open(self._key)).etag
        return await self._writes("If-Match", etag) and not await self._writes("If-Match", etag)

    async def _writes(self, condition: str, value: str) -> bool:
        try:
            await self._bucket.request("PUT", self._key, {condition: value}, token_bytes(16))
        except NoSuchBlob:
            return False
        return True
