import hashlib
import http.client
import random
import re
import signal
import socket

import pytest

from tests.support import eventually
from tests.support.files import LOCAL, S3, Place, in_every_place, unique
from tests.support.htbp import Client, allow, error_of, ok
from tests.support.s3 import SECRET

LIMIT = 8 << 20
CONTENT = random.Random(0).randbytes(3_000_000)
DENIED, ABSENT, CONFLICT = (403, "permission_denied"), (404, "not_found"), (409, "conflict")

once = pytest.mark.parametrize("place", [LOCAL], indirect=True)


@pytest.fixture
def place(request, running):
    return running(request, storeMaxObjectBytes=LIMIT)


def pytest_generate_tests(metafunc):
    in_every_place(metafunc, LOCAL, S3)


def sha256(content):
    return {"algorithm": "sha256", "value": hashlib.sha256(content).hexdigest()}


class Owner:
    def __init__(self, place):
        self.name, self.daemon = unique("user:"), place.daemon
        self.client = place.admin.mint(allow("system/store", "read", "write"), owner=self.name)

    def call(self, verb, **arguments):
        return self.client.call(f"system/store/{verb}", **arguments)

    def error(self, verb, **arguments):
        return error_of(self.client.post(f"system/store/{verb}", arguments))

    def grant(self, **declared):
        return self.call("create_upload", contentType="text/html", **declared)

    def put(self, grant, body, headers=None):
        """A body that is an iterator is sent in chunks, with no length."""
        return self.daemon.http("PUT", grant["url"], body, key=None, headers=headers or grant["headers"])

    def upload(self, body=b"hello", **declared):
        return ok(self.put(self.grant(**declared), body))

    def begin_put(self, grant, length, token=None):
        """A connection on which only the head has been sent."""
        connection = socket.create_connection(("127.0.0.1", self.daemon.port), timeout=30)
        head = f"PUT /~store/uploads/{grant['uploadId']} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n"
        connection.sendall(f"{head}x-tb-store-upload: {token or grant['uploadToken']}\r\n\r\n".encode())
        return connection


def status_on(connection):
    response = http.client.HTTPResponse(connection)
    with response:
        response.begin()
        return response.status


@pytest.fixture
def owner(place):
    return Owner(place)


@pytest.mark.parametrize("content", [b"", CONTENT], ids=["empty", "3 MB"])
def test_an_object_is_uploaded_described_and_read(place, owner, content):
    grant = owner.grant(filename="报告.html", size=len(content), checksum=sha256(content))
    assert grant["url"] == f"{place.daemon.url}/~store/uploads/{grant['uploadId']}"
    assert (grant["transport"], grant["method"], grant["maxBytes"]) == ("relay", "PUT", LIMIT)
    uri = grant["objectUri"]
    assert re.fullmatch(r"store://default/[\w-]{22,64}", uri)
    assert owner.error("stat", uri=uri) == ABSENT
    assert owner.error("complete_upload", uploadId=grant["uploadId"]) == CONFLICT

    stored = ok(owner.put(grant, content))
    times = {name: stored[name] for name in ("createdAt", "updatedAt", "readyAt")}
    assert stored == times | {
        "uri": uri,
        "status": "ready",
        "contentType": "text/html",
        "size": len(content),
        "owner": owner.name,
        "filename": "报告.html",
        "checksum": sha256(content),
    }
    assert owner.call("stat", uri=uri) == owner.call("complete_upload", uploadId=grant["uploadId"]) == stored

    read = owner.call("read", uri=uri)
    reply = place.fetch(read["$ref"])
    assert (reply.body, reply.headers["Content-Type"], read["size"]) == (content, "text/html", len(content))
    assert reply.headers["Content-Disposition"].startswith("attachment")
    assert "sandbox" in reply.headers["Content-Security-Policy"]
    for secret in (grant["uploadToken"], read["$ref"].rpartition("/")[2], SECRET):
        assert secret not in place.daemon.log


def test_a_body_without_a_length_and_a_range_of_it(place, owner):
    stored = owner.upload(iter([CONTENT[:5], CONTENT[5:]]))
    reply = place.fetch(owner.call("read", uri=stored["uri"])["$ref"], headers={"Range": "bytes=1000000-"})
    assert (stored["size"], reply.status, reply.body) == (len(CONTENT), 206, CONTENT[1_000_000:])


def test_a_repeated_put_overwrites_nothing(place, owner):
    grant = owner.grant()
    assert ok(owner.put(grant, b"first")) == ok(owner.put(grant, b"second"))
    assert place.fetch(owner.call("read", uri=grant["objectUri"])["$ref"]).body == b"first"
    assert owner.error("abort_upload", uploadId=grant["uploadId"]) == CONFLICT


@once
def test_an_idempotency_key_resumes_one_upload_of_one_owner(place, owner):
    first, again = owner.grant(idempotencyKey="k"), owner.grant(idempotencyKey="k")
    assert (again["uploadId"], again["expiresAt"]) == (first["uploadId"], first["expiresAt"])
    assert Owner(place).grant(idempotencyKey="k")["uploadId"] != first["uploadId"]
    assert owner.error("create_upload", contentType="text/plain", idempotencyKey="k") == CONFLICT
    stored = ok(owner.put(again, b"x"))
    done = owner.grant(idempotencyKey="k")
    assert (done["alreadyCompleted"], done["descriptor"], "descriptor" in again) == (True, stored, False)
    owner.call("delete", uri=stored["uri"])
    assert owner.grant(idempotencyKey="k")["uploadId"] != first["uploadId"]


@once
def test_an_unauthorised_upload_is_refused_before_its_body(owner):
    grant, other, aborted = owner.grant(), owner.grant(), owner.grant()
    assert [owner.call("abort_upload", uploadId=aborted["uploadId"]) for _ in range(2)] == [{"ok": True}] * 2
    for target, token in ((grant, "wrong"), (grant, other["uploadToken"]), (aborted, None)):
        with owner.begin_put(target, 1 << 20, token) as connection:
            assert status_on(connection) == 403
    assert error_of(owner.put(grant, b"x", {"Authorization": f"Bearer {owner.client.key}"})) == DENIED
    assert owner.put(grant, b"x").status == 200


@once
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("declared", "size", "error"),
    [
        ({}, LIMIT + 1, (429, "rate_limited")),
        ({"size": 5}, 4, CONFLICT),
        ({"size": 5}, 6, CONFLICT),
        ({"checksum": sha256(b"other")}, 5, CONFLICT),
    ],
)
def test_a_body_unlike_its_declaration_ends_the_upload(owner, declared, size, error, chunked):
    grant = owner.grant(**declared)
    assert error_of(owner.put(grant, iter([bytes(size)]) if chunked else bytes(size))) == error
    assert error_of(owner.put(grant, bytes(5))) == DENIED
    assert owner.call("list") == {"items": []}


@once
def test_bad_declarations(owner):
    assert owner.error("create_upload", contentType="a/b", size=LIMIT + 1) == (429, "rate_limited")
    for bad in ({"contentType": "a\nb"}, {"size": -1}, {"filename": "a\r\nb"}, {"uploadToken": "t"}):
        assert owner.error("create_upload", **{"contentType": "a/b"} | bad) == (400, "invalid_argument")


@once
def test_a_new_attempt_takes_over_from_one_that_hangs(place, owner):
    grant, before = owner.grant(), place.blob_count()
    with owner.begin_put(grant, len(CONTENT)) as hung:
        hung.sendall(CONTENT[:2_000_000])
        eventually(lambda: any((place.daemon.data_dir / "blobs/.unfinished").iterdir()))
        assert ok(owner.put(grant, b"again"))["size"] == 5
        assert status_on(hung) == 409
    eventually(lambda: place.blob_count() == before + 1)


@once
def test_the_upload_token_stands_in_for_the_key_on_its_own_upload(place, owner):
    done, unfinished = owner.grant(), owner.grant()
    stored = ok(owner.put(done, b"x"))

    def post(verb, target, holder):
        stranger = Client(place.daemon, None)
        return stranger.post(
            f"system/store/{verb}_upload", {"uploadId": target["uploadId"]}, **holder["headers"]
        )

    assert ok(post("complete", done, done)) == stored
    assert error_of(post("abort", unfinished, done)) == DENIED
    assert ok(post("abort", unfinished, unfinished)) == {"ok": True}
    assert post("create", done, done).status == 401


@once
def test_nobody_else_sees_an_object_not_even_an_admin(place, owner):
    grant = owner.grant()
    uri = ok(owner.put(grant, b"x"))["uri"]
    share = owner.call("share", uri=uri)
    attempts = [(verb, {"uri": uri}) for verb in ("stat", "read", "share", "delete")]
    attempts += [(f"{verb}_upload", {"uploadId": grant["uploadId"]}) for verb in ("complete", "abort")]
    for verb, arguments in [*attempts, ("revoke_share", {"shareId": share["shareId"]})]:
        assert error_of(place.admin.post(f"system/store/{verb}", arguments)) == ABSENT
    assert place.admin.call("system/store/list") == {"items": []}
    assert place.fetch(share["$ref"]).body == b"x"
    reader = place.admin.mint(allow("system/store", "read"), owner=owner.name)
    assert reader.call("system/store/stat", uri=uri)["size"] == 1
    assert error_of(reader.post("system/store/create_upload", {"contentType": "a/b"})) == DENIED


@once
def test_list_comes_in_pages_newest_first(owner):
    stored = [owner.upload() for _ in range(3)][::-1]
    owner.grant()
    first = owner.call("list", opts={"limit": 2})
    assert first["items"] == stored[:2]
    assert owner.call("list", opts={"limit": 2, "cursor": first["cursor"]}) == {"items": stored[2:]}


def test_revoking_and_deleting_end_links_at_once(place, owner):
    uri = owner.upload()["uri"]
    revoked, kept, read = (
        owner.call("share", uri=uri),
        owner.call("share", uri=uri),
        owner.call("read", uri=uri),
    )
    assert [owner.call("revoke_share", shareId=revoked["shareId"]) for _ in range(2)] == [{"ok": True}] * 2
    assert [place.fetch(link["$ref"]).status for link in (revoked, kept, read)] == [404, 200, 200]
    assert place.fetch(revoked["$ref"].replace("/shares/", "/refs/")).status == 404
    assert owner.error("share", uri=uri, ttlSec=901) == (400, "invalid_argument")
    owner.call("delete", uri=uri)
    assert [error_of(place.fetch(link["$ref"])) for link in (kept, read)] == [ABSENT] * 2


@pytest.mark.parametrize("name", [LOCAL, S3])
def test_256_mib_pass_through_in_under_20_mib_and_leave_nothing_behind(request, name):
    place, block = Place(request, name), CONTENT[: 1 << 20]
    with place.daemon as daemon:
        owner = Owner(place)
        small = owner.upload()["uri"]
        place.fetch(owner.call("read", uri=small)["$ref"])
        before = daemon.forget_peak_memory()
        large = owner.upload(block for _ in range(256))["uri"]
        with daemon.open("GET", owner.call("read", uri=large)["$ref"], key=None) as response:
            assert sum(chunk == block for chunk in iter(lambda: response.read(1 << 20), b"")) == 256
        assert daemon.peak_memory - before < 20 << 20

        with owner.begin_put(owner.grant(), len(CONTENT)) as cut_off:
            cut_off.sendall(CONTENT[:2_000_000])
            eventually(lambda: place.blob_count() == 3)
            owner.call("delete", uri=large)
            daemon.restart(signal.SIGKILL)
        eventually(lambda: place.blob_count() == 1)
        assert place.fetch(owner.call("read", uri=small)["$ref"]).body == b"hello"


@pytest.mark.programs
def test_objects_stay_readable_when_new_ones_go_to_s3(request):
    place = Place(request, "s3")
    with_s3, place.daemon.settings["storage"] = place.daemon.settings["storage"], {}
    with place.daemon as daemon:
        owner = Owner(place)
        old = owner.upload(b"old")["uri"]
        daemon.settings["storage"] = with_s3
        daemon.restart()
        new = owner.upload(b"new")["uri"]
        assert [place.fetch(owner.call("read", uri=uri)["$ref"]).body for uri in (old, new)] == [
            b"old",
            b"new",
        ]
        assert place.s3.count(f"{place.prefix}/") == 1
        assert place.fetch("/readyz").json["checks"]["s3"] == {"ok": True}


def test_upload_urls_are_on_the_host_that_was_called_and_shares_on_the_public_one(start_daemon):
    admin = Client(daemon := start_daemon(public_url="https://bridge.example"))
    grant = admin.call("system/store/create_upload", contentType="a/b")
    assert grant["url"].startswith(daemon.url)
    ok(daemon.http("PUT", grant["url"], b"x", key=None, headers=grant["headers"]))
    assert admin.call("system/store/share", uri=grant["objectUri"])["$ref"].startswith(
        "https://bridge.example/"
    )
    proxied = ok(admin.post("system/store/create_upload", {"contentType": "a/b"}, Host="bridge.example"))
    assert proxied["url"].startswith("https://bridge.example/~store/uploads/")
