"""Expiry, clean-up and the capabilities of device calls, on a clock that the test moves."""

import json
from functools import partial

import pytest
from pytest_twisted import async_yield_fixture, ensureDeferred
from sqlalchemy import func, select
from twisted.internet import reactor
from twisted.internet.task import Clock

from xwbridge.access.keys import Key, Keyring
from xwbridge.access.vault import Vault
from xwbridge.storage.backends import LOCAL, Backends
from xwbridge.storage.blobs_local import LocalBlobs
from xwbridge.storage.blobs_spool import Spool
from xwbridge.storage.cluster import Cluster
from xwbridge.storage.database import Database
from xwbridge.storage.schema.files import objects, shares
from xwbridge.storage.workers import Workers
from xwbridge.system.store.capabilities import Capabilities
from xwbridge.system.store.handler import Store
from xwbridge.system.store.shapes import Declaration, OfObject, Share
from xwbridge.system.store.uploads import GRACE_SECONDS
from xwbridge.tree.commands import Call
from xwbridge.tree.replicas import Replicas
from xwbridge.tunables import Tunables
from xwbridge.web import uploads
from xwbridge.web.origins import Origins
from xwbridge.web.site import Site
from xwbridge.web.store import CAPABILITY_HEADER, ObjectLink, UploadCommand
from xwbridge.web.uploads import UploadResource
from xwbridge.wire.http import HttpClient
from xwbridge.wire.shapes import timestamp

MIB = 1 << 20


class Rig:
    def __init__(self, directory):
        self.tunables = Tunables()
        self.clock, self.http, self.workers = Clock(), HttpClient(reactor), Workers(reactor, "files", 2)
        self.database, blobs = Database(reactor, directory), LocalBlobs(self.workers, directory / "blobs")
        backends = Backends(self.clock, self.database, {LOCAL: blobs}, LOCAL)
        vault, replicas = Vault(self.clock, self.database, directory), Replicas(self.clock, Cluster())
        self.store = Store(self.clock, self.database, backends, vault, lambda: self.tunables)
        self.capabilities = Capabilities(
            self.clock, self.database, vault, replicas, self.store.uploads, lambda: self.tunables
        )
        refs = ObjectLink(self.store, "refs")
        routes = {
            "/system/store/create_upload": UploadCommand(
                "create", self.store.uploads, self.capabilities, refs
            ),
            "/~store/uploads/": UploadResource(self.store.uploads, partial(Spool, self.workers, blobs)),
            "/~store/shares/": ObjectLink(self.store, "shares"),
        }
        self.port = reactor.listenTCP(
            0,
            Site(reactor, routes, refs, Keyring(self.clock, self.database, directory), Origins(None, ""), ""),
            interface="127.0.0.1",
        )
        self.url = f"http://127.0.0.1:{self.port.getHost().port}"
        self.call = Call(Key("id", "user:ann"), lambda: self.url)

    async def send(self, method, url, headers=None, body=None):
        response = await self.http.request(method, url, headers or {}, body, timeout=30)
        return response.status, json.loads(response.body)

    def during_call(self, id="call-1"):
        return self.capabilities.during_call("user:ann", "device:lab", id, self.clock.seconds() + 60)

    def create(self, capability, **declared):
        body = json.dumps({"contentType": "a/b", **declared}).encode()
        return self.send(
            "POST", f"{self.url}/system/store/create_upload", {CAPABILITY_HEADER: capability["token"]}, body
        )

    def grant(self, **declared):
        return self.store.create_upload(Declaration("a/b", **declared), self.call)

    def put(self, grant):
        return self.send("PUT", grant["url"], grant["headers"], b"1")

    def count(self, table):
        return self.database.read(
            lambda connection: connection.scalar(select(func.count()).select_from(table))
        )


@async_yield_fixture()
async def rig(tmp_path):
    yield (rig := Rig(tmp_path))
    rig.http.close()
    await rig.port.stopListening()
    rig.workers.stop()
    rig.database.close()


@ensureDeferred
async def test_a_device_uploads_for_its_caller_until_the_call_ends(rig):
    with rig.during_call() as capability:
        assert (capability["maxBytes"], capability["maxObjects"]) == (256 * MIB, 4)
        (_, finished), (_, unfinished) = await rig.create(capability), await rig.create(capability)
        _, stored = await rig.put(finished)
    assert (stored["owner"], stored["producer"], stored["originCallId"]) == (
        "user:ann",
        "device:lab",
        "call-1",
    )
    assert (await rig.create(capability))[0] == (await rig.put(unfinished))[0] == 403
    assert (await rig.store.stat(OfObject(stored["uri"]), rig.call))["size"] == 1


@ensureDeferred
async def test_a_capability_and_its_uploads_expire_with_the_deadline_of_the_call(rig):
    with rig.during_call() as capability:
        _, grant = await rig.create(capability)
        rig.clock.advance(60)
        assert (await rig.create(capability))[0] == (await rig.put(grant))[0] == 403


@pytest.mark.parametrize(
    ("sizes", "statuses"),
    [
        ([1] * 5, [200] * 4 + [429]),
        ([256 * MIB, 200 * MIB, 57 * MIB, 56 * MIB], [200, 200, 429, 200]),
        ([None, None, 1], [200, 200, 429]),
    ],
)
@ensureDeferred
async def test_the_limits_of_a_call_add_up(rig, sizes, statuses):
    for id in ("call-1", "call-2"):
        with rig.during_call(id) as capability:
            assert [(await rig.create(capability, size=size))[0] for size in sizes] == statuses


@ensureDeferred
async def test_the_limits_of_a_call_follow_the_settings(rig):
    rig.tunables = Tunables(
        store_call_max_object_bytes=10,
        store_call_max_bytes=15,
        store_call_max_objects=3,
        store_call_allowed_content_types=("A/*",),
        upload_grant_ttl_sec=5,
    )
    with rig.during_call() as capability:
        assert (capability["maxBytes"], capability["maxObjects"]) == (10, 3)
        assert (await rig.create(capability, contentType="b/a"))[0] == 403
        statuses = [(await rig.create(capability, size=size))[0] for size in (11, 10, 6, 1, 1, 1)]
        assert statuses == [429, 200, 429, 200, 200, 429]
        rig.clock.advance(5)
        assert (await rig.create(capability))[0] == 403


@ensureDeferred
async def test_the_limits_of_an_object_follow_the_settings(rig):
    rig.tunables = Tunables(
        store_relay_max_bytes=7, store_upload_ttl_sec=1, store_read_ttl_sec=2, store_share_ttl_sec=3
    )
    grant = await rig.grant()
    uri = (await rig.put(grant))[1]["uri"]
    links = [await rig.store.read(OfObject(uri), rig.call), await rig.store.share(Share(uri), rig.call)]
    assert grant["maxBytes"] == 7
    assert [each["expiresAt"] for each in (grant, *links)] == [timestamp(seconds) for seconds in (1, 2, 3)]


@ensureDeferred
async def test_a_device_cannot_find_its_callers_objects_by_their_keys(rig):
    own = await rig.grant(idempotency_key="k")
    with rig.during_call() as capability:
        ids = [(await rig.create(capability, idempotencyKey="k"))[1]["uploadId"] for _ in range(2)]
    assert ids[0] == ids[1] != own["uploadId"]


@ensureDeferred
async def test_links_and_uploads_expire_and_are_cleaned_up_but_objects_stay(rig):
    late = await rig.grant(idempotency_key="k")
    uri = (await rig.put(await rig.grant()))[1]["uri"]
    links = [await rig.store.share(Share(uri, 10), rig.call), await rig.store.read(OfObject(uri), rig.call)]
    for seconds, statuses in ((9, [200, 200]), (1, [404, 200]), (890, [404, 404])):
        rig.clock.advance(seconds)
        assert [(await rig.send("GET", link["$ref"]))[0] for link in links] == statuses
    assert (await rig.put(late))[0] == 403
    assert (await rig.put(await rig.grant(idempotency_key="k")))[0] == 200
    rig.clock.advance(GRACE_SECONDS + 900)
    await rig.store.uploads.clean_up()
    assert (await rig.count(objects), await rig.count(shares)) == (2, 0)


@ensureDeferred
async def test_an_upload_that_finds_no_room_may_be_sent_again(rig, monkeypatch):
    grant = await rig.grant()
    with monkeypatch.context() as patch:
        patch.setattr(uploads, "MAX_UPLOADS_OF_OWNER", 0)
        status, error = await rig.put(grant)
    assert (status, error["retryable"], (await rig.put(grant))[0]) == (429, True, 200)
