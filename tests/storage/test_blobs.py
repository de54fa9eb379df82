import io
import random
from contextlib import closing

import pytest
from pytest_twisted import async_yield_fixture, ensureDeferred
from twisted.internet import reactor
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater
from twisted.internet.testing import StringTransport

from tests.support.files import LOCAL, S3, unique
from tests.support.s3 import BUCKET, KEY_ID, SECRET
from tests.support.upstream import DROP, HANG, Upstream
from xwbridge.storage.blobs import NoSuchBlob, read_all
from xwbridge.storage.blobs_local import LocalBlobs
from xwbridge.storage.blobs_spool import BATCH_BYTES, Spool
from xwbridge.storage.database import StorageFailure
from xwbridge.storage.s3 import client
from xwbridge.storage.s3.bucket import Bucket
from xwbridge.storage.s3.client import Location, S3Client
from xwbridge.storage.s3.shelf import BucketShelf
from xwbridge.storage.workers import Workers
from xwbridge.wire.http import HttpClient

CONTENT = random.Random(0).randbytes(1_500_000)


@pytest.fixture
def workers():
    yield (workers := Workers(reactor, "files", 2))
    workers.stop()


@pytest.fixture
def local(workers, tmp_path):
    return LocalBlobs(workers, tmp_path / "blobs")


@async_yield_fixture()
async def bucket_at(workers):
    http = HttpClient(reactor)
    s3 = S3Client(reactor, workers, http)
    yield lambda url, prefix="", key=SECRET: Bucket(
        s3, Location(url, BUCKET, "us-east-1", KEY_ID, key), prefix
    )
    http.close()


@pytest.fixture(params=[LOCAL, S3])
def blobs(request, local, bucket_at):
    return (
        local
        if request.param == "local"
        else bucket_at(request.getfixturevalue("seaweedfs").endpoint, unique("blobs"))
    )


async def content_of(blobs, key):
    with closing(await blobs.open(key)) as blob:
        return await read_all(blob)


@ensureDeferred
async def test_bytes_and_files_come_back(blobs, tmp_path):
    with (tmp_path / "file").open("w+b") as file:
        file.write(CONTENT)
        assert [await blobs.put("a/file", file), await blobs.put("empty", b"")] == [len(CONTENT), 0]
    assert [await content_of(blobs, key) for key in ("a/file", "empty")] == [CONTENT, b""]


@ensureDeferred
async def test_a_range_comes_no_faster_than_the_sink_takes_it(blobs):
    await blobs.put("a", CONTENT)
    chunks, go_on = [], Deferred()

    def sink(chunk):
        chunks.append(chunk)
        return go_on if len(chunks) == 1 else None

    with closing(await blobs.open("a")) as blob:
        streaming = Deferred.fromCoroutine(blob.stream(sink, 7, 1_400_000))
        while not chunks:
            await deferLater(reactor, 0.01)
        await deferLater(reactor, 0.1)
        assert len(chunks) == 1
        go_on.callback(None)
        await streaming
    assert b"".join(chunks) == CONTENT[7:1_400_000]


@ensureDeferred
async def test_deleting_a_prefix_spares_its_neighbours(blobs):
    for key in ("a/1", "a/b/2", "ab/3", "c"):
        await blobs.put(key, b"x")
    for _ in range(2):
        await blobs.delete_prefix("a")
        await blobs.delete("c")
    for key in ("a/1", "a/b/2", "c"):
        with pytest.raises(NoSuchBlob):
            await blobs.open(key)
    assert await content_of(blobs, "ab/3") == b"x"


@ensureDeferred
async def test_a_failed_put_keeps_the_old_file_and_all_is_owner_only(local, tmp_path):
    class Failing(io.BytesIO):
        def read(self, size):
            raise OSError(28, "No space left on device", "/some/path")

    await local.put("a/b", b"old")
    with pytest.raises(StorageFailure, match=r"No space left on device$"):
        await local.put("a/b", Failing())
    assert await content_of(local, "a/b") == b"old"
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {"blobs": 0o700, ".unfinished": 0o700, "a": 0o700, "b": 0o600}


@pytest.mark.parametrize("key", ["", "../a", "/a", ".unfinished/a"])
@ensureDeferred
async def test_a_key_stays_inside_the_directory(local, key):
    with pytest.raises(ValueError, match="not a blob key"):
        await local.put(key, b"")


@ensureDeferred
async def test_a_spool_holds_its_sender_back_while_the_disk_lags(workers, local):
    spool = Spool(workers, local, sender := StringTransport(), False)
    for byte in b"ab":
        assert sender.producerState == "producing"
        spool.write(bytes([byte]) * BATCH_BYTES)
    assert sender.producerState == "paused"
    with closing(spool):
        await local.put("a", await spool.finish())
    assert sender.producerState == "producing"
    assert await content_of(local, "a") == b"a" * BATCH_BYTES + b"b" * BATCH_BYTES


@ensureDeferred
async def test_a_spool_reports_a_disk_that_fails(workers, local, tmp_path):
    (tmp_path / "blobs/.unfinished").rmdir()
    with closing(Spool(workers, local, StringTransport(), False)) as spool:
        spool.write(bytes(BATCH_BYTES))
        with pytest.raises(StorageFailure):
            await spool.finish()


@pytest.mark.parametrize(
    ("status", "code"),
    [(503, b"SlowDown"), (429, b""), (400, b"RequestTimeout"), (409, b"ConditionalRequestConflict")],
)
@ensureDeferred
async def test_s3_is_asked_again_after_a_passing_failure(bucket_at, tmp_path, status, code):
    (tmp_path / "file").write_bytes(CONTENT)
    answers = [DROP, (status, {}, b"<Error><Code>%b</Code></Error>" % code), (200, {}, b"")]
    with Upstream({"/tests/a": lambda _: answers.pop(0)}) as s3, (tmp_path / "file").open("rb") as file:
        await bucket_at(s3.url).put("a", file)
    assert [request.body for request in s3.seen] == [CONTENT] * 3


@ensureDeferred
async def test_a_search_goes_on_past_an_empty_page(bucket_at):
    def listing(request):
        first = "<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>"
        page = "<Contents><Key>a</Key></Contents>" if "continuation-token=t" in request.target else first
        return 200, {}, f"<ListBucketResult>{page}</ListBucketResult>".encode()

    with Upstream({"/tests": listing, "/tests/a": lambda _: (200, {}, b"")}) as s3:
        found = await BucketShelf(bucket_at(s3.url)).search("a", "", 10)
    assert [entry.path for entry in found.items] == ["a"]


@ensureDeferred
async def test_a_silent_s3_is_given_up_on(bucket_at, monkeypatch):
    monkeypatch.setattr(client, "SILENT_SECONDS", 0.05)
    with Upstream({"/tests/a": lambda _: HANG}) as s3, pytest.raises(StorageFailure, match="silent"):
        await bucket_at(s3.url).put("a", b"x")


@ensureDeferred
async def test_only_the_given_credentials_are_used_and_no_redirect_takes_them(bucket_at, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "ambient")
    moved = {"/tests/a": lambda _: (307, {"Location": "/elsewhere"}, b"")}
    with Upstream(moved) as s3, pytest.raises(StorageFailure, match="HTTP 307"):
        await bucket_at(s3.url).put("a", b"x")
    [request] = s3.seen
    assert f"Credential={KEY_ID}/" in request.headers["Authorization"]
    assert "ambient" not in str(request.headers)


@ensureDeferred
async def test_a_stream_that_is_cancelled_while_held_back_spoils_nothing(blobs):
    await blobs.put("a", CONTENT)
    began = []
    with closing(await blobs.open("a")) as blob:
        streaming = Deferred.fromCoroutine(blob.stream(lambda _: began.append(1) or Deferred(), 0, blob.size))
        while not began:
            await deferLater(reactor, 0.01)
        streaming.cancel()
        with pytest.raises(CancelledError):
            await streaming
    assert await content_of(blobs, "a") == CONTENT


@pytest.mark.programs
@ensureDeferred
async def test_a_large_file_that_s3_refuses_by_its_head_fails(seaweedfs, bucket_at, tmp_path):
    with (tmp_path / "file").open("w+b") as file:
        file.truncate(64 << 20)
        with pytest.raises(StorageFailure, match=r"HTTP 403|connection was lost"):
            await bucket_at(seaweedfs.endpoint, key="wrong").put("refused", file)


@pytest.mark.programs
@ensureDeferred
async def test_an_object_that_is_replaced_after_it_was_opened_is_not_mixed_up(seaweedfs, bucket_at):
    bucket = bucket_at(seaweedfs.endpoint, unique("blobs"))
    await bucket.put("a", b"old")
    blob = await bucket.open("a")
    await bucket.put("a", b"new")
    with pytest.raises(NoSuchBlob):
        await read_all(blob)


@pytest.mark.programs
@ensureDeferred
async def test_an_endpoint_may_be_written_with_capitals(seaweedfs, bucket_at):
    bucket = bucket_at(f"http://LocalHost:{seaweedfs.port}", unique("blobs"))
    await bucket.put("key", b"value")
    assert await content_of(bucket, "key") == b"value"
