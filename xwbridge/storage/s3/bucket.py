"""The keys of one bucket under one prefix. This is `Blobs` on S3."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import BinaryIO
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from attrs import frozen
from twisted.internet.defer import Deferred

from xwbridge.config import ConfigError, S3Settings
from xwbridge.storage.blobs import NoSuchBlob, Sink
from xwbridge.storage.blobs_local import FileBlob, disk_errors
from xwbridge.storage.database import StorageFailure
from xwbridge.storage.s3.client import MISSING_EXTRA, Location, Refused, S3Client, header
from xwbridge.wire.http import Response
from xwbridge.wire.parallel import gather

PARALLEL_REQUESTS = 8
MAX_KEYS = 1000
#: What a copy that replaces an object's metadata would lose, unless it is sent again.
_PROPERTIES = (
    *("Cache-Control", "Content-Disposition", "Content-Encoding", "Content-Language", "Expires"),
    *("x-amz-storage-class", "x-amz-website-redirect-location"),
    *("x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id"),
)


@frozen
class Keys:
    #: In the server's order, which for some is not S3's. Those that end in a slash are folders.
    names: list[str]
    #: The token for the next page, or empty at the end.
    more: str


class Bucket:
    def __init__(self, client: S3Client, location: Location, prefix: str) -> None:
        self._client, self.location = client, location
        self.prefix = f"{prefix.strip('/')}/".lstrip("/")

    async def put(self, key: str, content: bytes | BinaryIO) -> int:
        body = content if isinstance(content, bytes) else await self._client.workers.run(self._blob, content)
        await self.request("PUT", key, {"Content-Type": "application/octet-stream"}, body)
        return len(body) if isinstance(body, bytes) else body.size

    async def open(self, key: str) -> "S3Blob":
        return S3Blob(self, key, await self.request("HEAD", key))

    async def delete(self, key: str) -> None:
        with suppress(NoSuchBlob):
            await self.request("DELETE", key)

    async def delete_prefix(self, prefix: str) -> None:
        more = ""
        while True:
            keys = await self.keys(f"{prefix}/", MAX_KEYS, more=more)
            await gather(self.delete, keys.names, PARALLEL_REQUESTS)
            if not (more := keys.more):
                return

    def probe(self) -> Deferred[Keys]:
        return Deferred.fromCoroutine(self.keys("", 1))

    async def copy_onto_itself(self, key: str, headers: Mapping[str, str]) -> Response:
        """The way to change an object's metadata."""
        source = self.location.path(self.prefix + key)
        copy = {"x-amz-copy-source": source, "x-amz-metadata-directive": "REPLACE"}
        head = await self.request("HEAD", key)
        kept = {name: value for name in _PROPERTIES if (value := header(head, name))}
        return await self.request("PUT", key, {**kept, **headers, **copy}, b"")

    async def keys(
        self, folder: str, limit: int, *, more: str = "", after: str = "", one_level: bool = False
    ) -> Keys:
        query = {
            "list-type": "2",
            "encoding-type": "url",
            "max-keys": str(limit),
            "prefix": self.prefix + folder,
            "continuation-token": more,
            "start-after": after and self.prefix + after,
            "delimiter": "/" if one_level else "",
        }
        given = {name: value for name, value in query.items() if value}
        return self._read_keys((await self._client.request(self.location, "GET", "", query=given)).body)

    async def request(
        self,
        method: str,
        key: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | FileBlob | None = None,
        receive: Callable[[int], Sink | None] | None = None,
    ) -> Response:
        """Raises `NoSuchBlob` if the object is absent, or is not the one that a condition names."""
        try:
            return await self._client.request(
                self.location, method, self.prefix + key, headers=headers, body=body, receive=receive
            )
        except Refused as refusal:
            if refusal.status in (404, 412) and refusal.code != "NoSuchBucket":
                raise NoSuchBlob from None
            raise

    def _blob(self, file: BinaryIO) -> FileBlob:
        with disk_errors():
            file.flush()
            return FileBlob(self._client.workers, file)

    def _read_keys(self, xml: bytes) -> Keys:
        try:
            root = ElementTree.fromstring(xml)
        except ElementTree.ParseError:
            root = ElementTree.Element("")
        if not root.tag.endswith("ListBucketResult"):
            raise StorageFailure("the endpoint answered, but not as S3 does")
        found = [*root.iterfind("{*}Contents/{*}Key"), *root.iterfind("{*}CommonPrefixes/{*}Prefix")]
        decode = unquote_plus if root.findtext("{*}EncodingType") == "url" else str
        names = [decode(element.text or "").removeprefix(self.prefix) for element in found]
        truncated = root.findtext("{*}IsTruncated") == "true"
        return Keys(names, root.findtext("{*}NextContinuationToken", "") if truncated else "")


def configured_bucket(client: S3Client, settings: S3Settings) -> Bucket:
    """Raises `ConfigError`."""
    if find_spec("botocore") is None:
        raise ConfigError(f"storage.s3: {MISSING_EXTRA}")
    key_id, secret = settings.credentials
    location = Location(settings.endpoint, settings.bucket, settings.region, key_id, secret)
    return Bucket(client, location, settings.prefix)


class S3Blob:
    def __init__(self, bucket: Bucket, key: str, head: Response) -> None:
        self.head, self.etag = head, header(head, "etag")
        self._bucket, self._key = bucket, key
        # Twisted moves this header out of sight for every answer but that to a HEAD.
        length = header(head, "content-length")
        if not length.isdecimal():
            raise StorageFailure("S3 did not say how large the object is")
        self.size = int(length)

    async def stream(self, sink: Sink, start: int, stop: int) -> None:
        missing = stop - start

        def count(chunk: bytes) -> Deferred[None] | None:
            nonlocal missing
            missing -= len(chunk)
            if missing < 0:
                raise StorageFailure("S3 sent more than was asked for")
            return sink(chunk)

        whole = missing == self.size
        headers = {"If-Match": self.etag} | ({} if whole else {"Range": f"bytes={start}-{stop - 1}"})
        if missing:
            wanted = 200 if whole else 206
            await self._bucket.request("GET", self._key, headers, receive={wanted: count}.get)
        if missing:
            raise StorageFailure("S3 sent less than was asked for")

    def close(self) -> None:
        """Nothing is held between requests."""
