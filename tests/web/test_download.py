import http.client
import random
import socket
from types import SimpleNamespace

import pytest
from pytest_twisted import async_yield_fixture, ensureDeferred
from twisted.internet import reactor
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread

from xwbridge.storage.blobs_local import LocalBlobs
from xwbridge.storage.workers import Workers
from xwbridge.web import download
from xwbridge.web.download import Download, serve_download
from xwbridge.web.origins import Origins
from xwbridge.web.site import Resource, Site

CONTENT = random.Random(0).randbytes(2_000_000)


class Files(Resource):
    content_type, filename = "text/html", ""

    def __init__(self, blobs):
        self.blobs, self.sent, self.closed = blobs, 0, False

    def needs_key(self, request):
        return False

    def error_body(self, refusal):
        return refusal.message.encode()

    def render(self, request):
        serve_download(request, lambda: self.find(request.path[1:].decode()))

    async def find(self, key):
        self.blob = await self.blobs.open(key)
        self.size = self.blob.size
        return Download(self, self.content_type, self.filename, "v1")

    async def stream(self, sink, start, stop):
        def count(chunk):
            self.sent += len(chunk)
            return sink(chunk)

        await self.blob.stream(count, start, stop)

    def close(self):
        self.closed = True
        self.blob.close()

    def fetch(self, path="/file", method="GET", **headers):
        def exchange():
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
            sent = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method, path, headers={"Connection": "close", **sent})
            with connection.getresponse() as response:
                return response.status, response.headers, response.read()

        return deferToThread(exchange)


@async_yield_fixture()
async def files(tmp_path):
    workers = Workers(reactor, "files", 2)
    files = Files(LocalBlobs(workers, tmp_path))
    await files.blobs.put("file", CONTENT)
    site = Site(reactor, {}, files, SimpleNamespace(confirmed=True), Origins(None, ""), "")
    port = reactor.listenTCP(0, site, interface="127.0.0.1")
    files.port = port.getHost().port
    yield files
    await port.stopListening()
    workers.stop()


async def until(check):
    while not check():
        await deferLater(reactor, 0.01)


@ensureDeferred
async def test_a_page_is_served_whole_and_cannot_run(files):
    status, headers, body = await files.fetch()
    assert (status, body, headers["Content-Type"]) == (200, CONTENT, "text/html")
    assert headers["Content-Disposition"] == "attachment"
    assert "sandbox" in headers["Content-Security-Policy"]
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert headers["Cache-Control"] == "private, no-store"
    assert files.closed


@ensureDeferred
async def test_a_script_tag_gets_no_script(files):
    files.content_type = "text/javascript"
    _, headers, _ = await files.fetch(Sec_Fetch_Dest="script")
    assert headers["Content-Type"] == "application/octet-stream"


@ensureDeferred
async def test_names_and_types_stay_inside_their_headers(files):
    files.content_type, files.filename = "text/plain\r\nSet-Cookie: a=b", 'out/报告 "1"\r\n.txt'
    _, headers, _ = await files.fetch()
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"] == (
        "attachment; filename=\"__ _1___.txt\"; filename*=UTF-8''%E6%8A%A5%E5%91%8A%20%221%22%0D%0A.txt"
    )


@pytest.mark.parametrize(
    ("asked", "start", "stop"),
    [("0-0", 0, 1), ("7-600000", 7, 600_001), ("1999990-", 1_999_990, 2_000_000),
     ("-5", 1_999_995, 2_000_000), ("-3000000", 0, 2_000_000), ("5-9999999", 5, 2_000_000)],
)  # fmt: skip
@ensureDeferred
async def test_a_range(files, asked, start, stop):
    status, headers, body = await files.fetch(Range=f"bytes={asked}", If_Range='"v1"')
    assert (status, body) == (206, CONTENT[start:stop])
    assert headers["Content-Range"] == f"bytes {start}-{stop - 1}/2000000"


@pytest.mark.parametrize(
    "headers",
    [{"Range": "bytes=9-1"}, {"Range": "bytes=0-1,5-6"}, {"Range": "bytes=0-1", "If_Range": '"v0"'}],
)
@ensureDeferred
async def test_an_unusable_range_gives_the_whole_file(files, headers):
    status, _, body = await files.fetch(**headers)
    assert (status, body) == (200, CONTENT)


@pytest.mark.parametrize("asked", ["2000000-", "-0"])
@ensureDeferred
async def test_a_range_past_the_end(files, asked):
    status, headers, _ = await files.fetch(Range=f"bytes={asked}")
    assert (status, headers["Content-Range"]) == (416, "bytes */2000000")


@ensureDeferred
async def test_head_reads_nothing(files):
    status, headers, body = await files.fetch(method="HEAD")
    assert (status, headers["Content-Length"], body, files.sent) == (200, "2000000", b"", 0)


@ensureDeferred
async def test_empty_and_missing_files(files):
    await files.blobs.put("empty", b"")
    assert (await files.fetch("/empty"))[::2] == (200, b"")
    assert (await files.fetch("/missing"))[0] == 404


@pytest.mark.parametrize("leaves", [True, False])
@ensureDeferred
async def test_a_client_that_does_not_read_holds_the_file_back_until_it_is_gone(files, monkeypatch, leaves):
    monkeypatch.setattr(download, "STALL_SECONDS", 60 if leaves else 0.2)
    await files.blobs.put("large", bytes(32 << 20))
    with socket.create_connection(("127.0.0.1", files.port)) as client:
        client.sendall(b"GET /large HTTP/1.1\r\nHost: x\r\n\r\n")
        await until(lambda: files.sent)
        if leaves:
            client.close()
        await until(lambda: files.closed)
    assert files.sent < 16 << 20
