"""A shelf that is somebody's own bucket: each entry is the object at its path, for any tool to read."""

import re
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from secrets import token_hex

from xwbridge.storage.blobs import Blob, NoSuchBlob
from xwbridge.storage.database import StorageFailure
from xwbridge.storage.s3.bucket import MAX_KEYS, PARALLEL_REQUESTS, Bucket, Keys, S3Blob
from xwbridge.storage.s3.client import Refused, header
from xwbridge.storage.shelves import (
    Entry,
    Listing,
    NewEntry,
    Unsettled,
    Unstorable,
    VersionConflict,
    searchable,
)
from xwbridge.wire import json
from xwbridge.wire.lock import Lock
from xwbridge.wire.parallel import gather

MAX_KEY_BYTES = 1024
MAX_METADATA_BYTES = 2048
#: A listing has no metadata, so each entry costs a request. One page of a search looks at this many.
SEARCH_BUDGET = 1000
_SEARCH_STEP = 100
_MAX_PAGES = 20

_META = "x-amz-meta-"
# An ETag stays the same when only the metadata changes, or when old content returns.
_STAMP = "xwbridge-version"
# Holds the pairs that a header would alter.
_PACKED = "xwbridge-metadata"
_PLAIN_NAME = re.compile(r"(?!xwbridge-)[a-z0-9-]+")
_PLAIN_VALUE = re.compile(r"(?!.*=\?)[!-~]+( [!-~]+)*")

#: Writes to one path take turns, since S3 can only make a write conditional on the content.
_LOCKS = [Lock() for _ in range(64)]


class BucketShelf:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    async def stat(self, path: str) -> Entry | None:
        try:
            return (await self.open(path))[0]
        except NoSuchBlob:
            return None

    async def open(self, path: str) -> tuple[Entry, Blob]:
        blob = await self._bucket.open(path)
        return _entry(path, blob), blob

    async def children(self, folder: str, after: str, limit: int) -> Listing:
        keys = await self._bucket.keys(folder, limit, more=after, one_level=True)
        names = sorted({*keys.names} - {folder})
        found = {entry.path: entry for entry in await self._entries(names)}
        return Listing([found.get(n, n) for n in names if n in found or n.endswith("/")], keys.more)

    async def below(self, folder: str, limit: int) -> Sequence[Entry]:
        return await self._entries(await self._paths(folder, limit))

    async def search(self, text: str, after: str, limit: int) -> Listing:
        hits: list[Entry] = []
        for _ in range(SEARCH_BUDGET // _SEARCH_STEP):
            keys = await self._keys_after(after)
            hits += [e for e in await self._entries(keys.names) if text in searchable(e.path, e.metadata)]
            if len(hits) > limit:
                return Listing(hits[:limit], hits[limit - 1].path)
            if not keys.more:
                return Listing(hits)
            after = keys.names[-1]
        return Listing(hits, after)

    async def write(self, new: NewEntry, if_version: str | None) -> Entry:
        headers = self._headers(new.path, new.content_type, new.metadata)
        conditional = headers | ({} if if_version is None else {"If-Match": _etag(if_version)})
        put = partial(self._bucket.request, "PUT", new.path, conditional, new.content)
        return await self._change(new.path, if_version, headers, put)

    async def relabel(self, entry: Entry, metadata: Mapping[str, str]) -> Entry:
        headers = self._headers(entry.path, entry.content_type, metadata)
        conditional = headers | {"x-amz-copy-source-if-match": _etag(entry.version)}
        copy = partial(self._bucket.copy_onto_itself, entry.path, conditional)
        return await self._change(entry.path, entry.version, headers, copy)

    async def delete(self, path: str) -> None:
        with _unsettled():
            await self._bucket.delete(path)

    async def replace_folder(self, folder: str, files: Sequence[NewEntry]) -> int:
        """S3 has no transactions. Old files go last, so a failure halfway loses nothing."""
        for new in files:
            self._headers(new.path, new.content_type, new.metadata)
        old = await self._paths(folder, MAX_KEYS + 1)
        if len(old) > MAX_KEYS:
            raise Unstorable(f"`{folder}` holds over {MAX_KEYS} objects, which is too many to replace")
        with _unsettled(even_if_refused=True):
            for batch in (files[:-1], files[-1:]):
                await gather(lambda new: self.write(new, None), batch, PARALLEL_REQUESTS)
            await gather(self._bucket.delete, {*old} - {new.path for new in files}, PARALLEL_REQUESTS)
        return len(old)

    async def _change(
        self,
        path: str,
        if_version: str | None,
        headers: dict[str, str],
        send: Callable[[], Awaitable[object]],
    ) -> Entry:
        async with _LOCKS[hash(path) % len(_LOCKS)]:
            if if_version is not None and (
                (old := await self.stat(path)) is None or old.version != if_version
            ):
                raise VersionConflict
            with _unsettled():
                # A repeat finds its condition false if the first attempt went through. The stamp tells.
                sent = None
                with suppress(NoSuchBlob):
                    sent = await send()
                entry = await self.stat(path)
        if entry and entry.version.endswith(headers[_META + _STAMP]):
            return entry
        raise Unsettled("another writer changed the object at the same moment") if sent else VersionConflict

    async def _keys_after(self, after: str) -> Keys:
        """A page that falls among the markers of deleted objects is empty, and yet not the last."""
        more = ""
        for _ in range(_MAX_PAGES):
            keys = await self._bucket.keys("", _SEARCH_STEP, after=after, more=more)
            if keys.names or not (more := keys.more):
                return keys
        raise StorageFailure("S3's listing has nothing but empty pages")

    async def _paths(self, folder: str, limit: int) -> list[str]:
        paths: list[str] = []
        more = ""
        for _ in range(_MAX_PAGES):
            keys = await self._bucket.keys(folder, MAX_KEYS, more=more)
            paths += filter(_is_file, keys.names)
            if len(paths) >= limit or not (more := keys.more):
                return paths[:limit]
        raise StorageFailure(f"S3's listing of `{folder}` does not end")

    async def _entries(self, names: Sequence[str]) -> list[Entry]:
        found = await gather(self.stat, filter(_is_file, names), PARALLEL_REQUESTS)
        return [entry for entry in found if entry]

    def _headers(self, path: str, content_type: str, metadata: Mapping[str, str]) -> dict[str, str]:
        pairs = {k: v for k, v in metadata.items() if _PLAIN_NAME.fullmatch(k) and _PLAIN_VALUE.fullmatch(v)}
        if rest := {name: value for name, value in metadata.items() if name not in pairs}:
            pairs[_PACKED] = b64encode(json.encode(rest)).decode()
        pairs[_STAMP] = token_hex(8)
        if sum(len(name) + len(value) for name, value in pairs.items()) > MAX_METADATA_BYTES:
            raise Unstorable(f"S3 holds at most {MAX_METADATA_BYTES} bytes of metadata for an entry")
        if len((self._bucket.prefix + path).encode()) > MAX_KEY_BYTES:
            raise Unstorable(f"On S3 a path has at most {MAX_KEY_BYTES} bytes, with the mount's prefix")
        return {"Content-Type": content_type} | {_META + name: value for name, value in pairs.items()}


@contextmanager
def _unsettled(*, even_if_refused: bool = False) -> Iterator[None]:
    try:
        yield
    except StorageFailure as failure:
        if isinstance(failure, Refused) and not even_if_refused:
            raise
        raise Unsettled(str(failure)) from None


def _is_file(name: str) -> bool:
    """Other programs leave objects that stand for a folder, the mount's own included."""
    return bool(name) and not name.endswith("/")


def _etag(version: str) -> str:
    return f'"{version.rpartition(".")[0]}"'


def _entry(path: str, blob: S3Blob) -> Entry:
    names = (name.decode() for name in blob.head.headers)
    metadata = {name.removeprefix(_META): header(blob.head, name) for name in names if name.startswith(_META)}
    updated_at = 0.0
    with suppress(ValueError):
        updated_at = parsedate_to_datetime(header(blob.head, "last-modified")).timestamp()
    stamp = metadata.pop(_STAMP, f"{updated_at:.0f}")
    with suppress(KeyError, ValueError):
        metadata |= json.decode(b64decode(metadata.pop(_PACKED)), dict[str, str])
    version = ".".join(re.sub(r"[^\w-]", "", part, flags=re.ASCII) for part in (blob.etag, stamp))
    content_type = header(blob.head, "content-type") or "application/octet-stream"
    return Entry(path, content_type, blob.size, version, updated_at, metadata)
