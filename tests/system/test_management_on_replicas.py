from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from tests.support import eventually
from tests.support.devices import ScriptedDevice, device_key, enqueue, tools
from tests.support.htbp import Client
from tests.system.test_rotation import Database
from tests.system.test_storage import Admin
from xwbridge.access.vault import Vault
from xwbridge.config import ROOT_KEY_VARIABLE
from xwbridge.system.rotation import Rotation
from xwbridge.system.storage.catalogue import Buckets
from xwbridge.system.storage.shapes import Connection

pytestmark = pytest.mark.programs


def test_settings_apply_on_every_replica_and_one_of_two_updates_wins(replicas):
    first, second = clients = [Client(daemon) for daemon in replicas]
    update = {"expectedRevision": first.call("system/config/get")["revision"], "settings": {}}
    with ThreadPoolExecutor() as pool:
        statuses = pool.map(lambda client: client.post("system/config/update", update).status, clients)
    assert sorted(statuses) == [200, 409]
    first.configure(canonicalOrigin="https://new.example")
    eventually(lambda: second.get("~help", Origin="https://new.example").status == 200)


def test_a_rotation_loses_nothing_that_another_replica_writes_meanwhile(replicas, seaweedfs):
    first, second = map(Admin, replicas)
    first.switch_to(first.add(seaweedfs))
    uri, device = first.upload(b"kept"), ScriptedDevice(device_key(first, "lab"), "lab")
    device.hello(tools("jobs", "build mailbox"))
    device.socket.close()
    enqueue(first, "device/lab/jobs/build", target="all")
    with ThreadPoolExecutor() as pool:
        rotating = pool.submit(first.call, "system/keys/rotate", expectedRevision=1, target="encryption")
        for written in count(1):
            second.set_secret(f"secret{written}", "value")
            if rotating.done():
                break
    rotating.result()
    eventually(lambda: "jobId" not in second.call("system/keys/status"))
    keys = second.call("system/keys/status")["encryption"]["keys"]
    assert [key["references"] for key in keys] == [0, written + 2]
    assert device.claim()["arguments"] == {"target": "all"}
    assert second.download(uri) == b"kept"


def test_a_replica_that_starts_during_a_rotation_gets_its_buckets(tmp_path, postgres, monkeypatch):
    monkeypatch.setenv(ROOT_KEY_VARIABLE, "x" * 32)
    clock, url = Clock(), postgres.new_database()
    with closing(Database(clock, tmp_path / "a", url)) as running:
        vault = Vault(clock, running, tmp_path / "a")
        buckets = Buckets(clock, running, vault, None, {})
        id = Deferred.fromCoroutine(buckets.add("b", Connection("http://127.0.0.1", "b", "k", "s"))).result
        with closing(Database(clock, tmp_path / "b", url)) as starting:
            outdated = Vault(clock, starting, tmp_path / "b")
            Deferred.fromCoroutine(Rotation(clock, vault, [], buckets, replicated=True).rotate_encryption(1))
            backends = Buckets(clock, starting, outdated, None, {}).backends
            assert id not in backends.stores
            starting.news.apply(starting.at_start(starting.news.since_txn, starting.news.position))
            assert backends[id].location.bucket == "b"
