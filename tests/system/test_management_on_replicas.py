from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from tests.support import eventually
from tests.support.devices import ScriptedDevice, device_key, enqueue, tools
from tests.support.htbp import Client
from tests.system.test_storage import Admin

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
