import json

import pytest
from pytest_twisted import ensureDeferred
from twisted.internet import reactor

from tests.support import eventually
from tests.support.daemon import Daemon
from tests.support.htbp import Client, allow, error_of, ok
from tests.support.s3 import BUCKET, KEY_ID, SECRET
from xwbridge.access.vault import Vault
from xwbridge.storage.backends import LOCAL
from xwbridge.storage.blobs import NoSuchBlob, read_all
from xwbridge.storage.blobs_local import LocalBlobs
from xwbridge.storage.blobs_placed import PlacedBlobs
from xwbridge.storage.database import Database
from xwbridge.storage.s3.bucket import Bucket
from xwbridge.storage.s3.client import Location, S3Client
from xwbridge.storage.workers import Workers
from xwbridge.system.storage.catalogue import Buckets
from xwbridge.system.storage.shapes import Activate, Connection
from xwbridge.system.storage.trial import try_out
from xwbridge.tree.errors import HtbpError
from xwbridge.wire.http import HttpClient

pytestmark = pytest.mark.programs

INVALID, CONFLICT = (400, "invalid_argument"), (409, "conflict")


class Admin(Client):
    def add(self, server, **changes):
        good = {
            "endpoint": server.endpoint,
            "bucket": BUCKET,
            "accessKeyId": KEY_ID,
            "secretAccessKey": SECRET,
        }
        return self.call("system/storage/write", name="bucket", connection=good | changes)["id"]

    def ask(self, verb, id, **arguments):
        """The `Reply` to a command at the current revisions."""
        seen = self.call("system/storage/get", id=id)
        current = {"id": id, "expectedRevision": seen["revision"]}
        current |= {"expectedActiveRevision": seen["activeRevision"]} if verb == "activate" else {}
        return self.post(f"system/storage/{verb}", current | arguments)

    def switch_to(self, id):
        assert ok(self.ask("test", id))["validated"]
        assert ok(self.ask("activate", id))["active"]

    def upload(self, content):
        grant = self.call("system/store/create_upload", contentType="a/b")
        return ok(self.daemon.http("PUT", grant["url"], content, key=None, headers=grant["headers"]))["uri"]

    def download(self, uri):
        return self.daemon.http("GET", self.call("system/store/read", uri=uri)["$ref"], key=None).body


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon")) as daemon:
        yield Admin(daemon)
    assert SECRET not in daemon.log
    assert SECRET.encode() not in (daemon.data_dir / "xwbridge.db").read_bytes()


def test_objects_stay_where_they_are_through_switches_a_rotation_and_a_restart(admin, seaweedfs):
    prefix = f"xwbridge/{admin.call('system/keys/status')['instanceId']}/"
    old, id = admin.upload(b"old"), admin.add(seaweedfs)
    assert error_of(admin.ask("activate", id)) == INVALID
    admin.switch_to(id)
    assert error_of(admin.ask("delete", id)) == CONFLICT
    new = admin.upload(b"new")
    admin.mount("notes", "context", provider="storage")
    assert seaweedfs.count(prefix) == 1
    assert ok(admin.get("readyz"))["checks"]["s3"] == {"ok": True}

    keys = admin.call("system/keys/rotate", expectedRevision=1, target="encryption")["encryption"]["keys"]
    eventually(lambda: "jobId" not in admin.call("system/keys/status"))
    admin.call("system/keys/retire", expectedRevision=2, target="encryption", keyId=keys[0]["keyId"])
    admin.switch_to("local")
    admin.daemon.restart()
    assert [admin.download(uri) for uri in (old, new)] == [b"old", b"new"]
    assert "s3" not in ok(admin.get("readyz"))["checks"]

    assert "mounted" in admin.ask("delete", id).json["message"]
    admin.unmount("notes")
    assert "objects" in admin.ask("delete", id).json["message"]
    admin.call("system/store/delete", uri=new)
    ok(admin.ask("delete", id))
    assert (seaweedfs.count(prefix), admin.post("system/storage/get", {"id": id}).status) == (0, 404)
    assert error_of(admin.ask("delete", "local")) == CONFLICT


def test_wrong_credentials_fail_the_test_until_they_are_replaced(admin, seaweedfs):
    id = admin.add(seaweedfs, secretAccessKey="wrong")
    tested = ok(admin.ask("test", id))
    assert (tested["validated"], tested["revision"], tested["validation"]["checks"]["write"]) == (
        False,
        2,
        False,
    )
    assert "403" in admin.ask("activate", id).json["message"]
    assert error_of(admin.ask("update", id, accessKeyId=KEY_ID, secretAccessKey="worse")) == INVALID
    assert error_of(admin.ask("test", id, expectedRevision=1)) == CONFLICT

    mended = ok(admin.ask("update", id, accessKeyId=KEY_ID, secretAccessKey=f" {SECRET}\n"))
    assert (mended["validated"], mended["credentialGeneration"]) == (True, 2)
    assert mended["validation"]["checks"]["ifMatch"]
    assert error_of(admin.ask("activate", id, expectedActiveRevision=0)) == CONFLICT
    assert KEY_ID not in json.dumps(admin.call("system/storage/list"))


@pytest.mark.parametrize(
    "endpoint", ["s3.test", "http://a:b@s3.test", "http://s3.test?x", "http://s3.test:x"]
)
def test_a_bad_endpoint_is_refused(admin, endpoint):
    connection = {"endpoint": endpoint, "bucket": "b", "accessKeyId": "a", "secretAccessKey": "s"}
    assert error_of(admin.post("system/storage/write", {"name": "n", "connection": connection})) == INVALID


@pytest.mark.parametrize("command", ["storage/list", "config/get", "keys/status", "keys/backup"])
def test_even_reading_needs_admin(admin, command):
    assert admin.mint(allow("**", "read", "write", "call")).post(f"system/{command}").status == 403


@ensureDeferred
async def test_artifacts_follow_the_active_back_end_and_hold_on_to_it(tmp_path, seaweedfs, request):
    database, workers, http = Database(reactor, tmp_path), Workers(reactor, "files", 2), HttpClient(reactor)
    request.addfinalizer(database.close)
    request.addfinalizer(workers.stop)
    vault, local = Vault(reactor, database, tmp_path), LocalBlobs(workers, tmp_path / "blobs")
    buckets = Buckets(reactor, database, vault, S3Client(reactor, workers, http), {LOCAL: local})
    blobs = PlacedBlobs(database, buckets.backends)
    with pytest.raises(HtbpError, match="`write` failed"):
        await buckets.adopt(Connection(seaweedfs.endpoint, BUCKET, KEY_ID, "wrong"))
    assert buckets.ids() == [LOCAL]

    await blobs.put("artifacts/1/old", b"old")
    id = await buckets.adopt(Connection(seaweedfs.endpoint, BUCKET, KEY_ID, SECRET))
    for key in ("artifacts/1/new", "artifacts/1/newer", "artifacts/10/other"):
        await blobs.put(key, key.encode())
    await buckets.activate(Activate(expected_revision=1, id=LOCAL, expected_active_revision=2))
    assert await read_all(await blobs.open("artifacts/1/new")) == b"artifacts/1/new"
    (await blobs.open("artifacts/1/old")).close()

    await blobs.delete_prefix("artifacts/1")
    for key in ("artifacts/1/old", "artifacts/1/new"):
        with pytest.raises(NoSuchBlob):
            await blobs.open(key)
    assert await buckets.backends.holdings(id) == ["artifacts"]
    await blobs.delete_prefix("artifacts/10")
    assert (await buckets.backends.holdings(id), seaweedfs.count(f"xwbridge/{vault.instance_id}/")) == ([], 0)
    http.close()


@pytest.mark.parametrize(("ignored", "check"), [("If-None-Match", "ifNoneMatch"), ("If-Match", "ifMatch")])
@ensureDeferred
async def test_a_server_that_ignores_a_condition_fails_the_trial(seaweedfs, request, ignored, check):
    class Careless(Bucket):
        def request(self, method, key, headers=None, *rest, **options):
            heeded = {name: value for name, value in (headers or {}).items() if name != ignored}
            return super().request(method, key, heeded, *rest, **options)

    workers, http = Workers(reactor, "files", 1), HttpClient(reactor)
    request.addfinalizer(workers.stop)
    location = Location(seaweedfs.endpoint, BUCKET, "us-east-1", KEY_ID, SECRET)
    trial = await try_out(reactor, Careless(S3Client(reactor, workers, http), location, "careless"))
    http.close()
    assert (trial.problem, trial.cleanup_succeeded) == (
        f"the check `{check}` failed: the answer was wrong",
        True,
    )
