"""Devices, their mailbox and the store, on two real replicas."""

import signal
from collections import Counter

import pytest

from tests.support import eventually
from tests.support.cluster import Replicas
from tests.support.devices import device_key, enqueue, manage, presence, tools
from tests.support.htbp import Client, error_of, ok
from tests.support.mcp import at_once
from xwbridge.nodes.device.mailbox.steps import MAX_OPEN

pytestmark = pytest.mark.programs

JOBS = tools("jobs", "run both")


@pytest.fixture(scope="module")
def pair(tmp_path_factory, postgres, redis, seaweedfs):
    with Replicas(tmp_path_factory.mktemp("cluster"), postgres, redis, seaweedfs) as daemons:
        yield [Client(daemon) for daemon in daemons]


def through(replica, client):
    return Client(replica.daemon, client.key)


def connect(dial, client, id):
    device = dial(client, id)
    assert device.hello(JOBS)["type"] == "ready"
    return device


def becomes(state, id, *replicas):
    eventually(lambda: all(presence(replica, id) == state for replica in replicas), 60)


def test_a_call_reaches_a_device_on_another_replica_and_only_an_unsent_one_is_queued(pair, dial, meanwhile):
    here, there = pair
    device, run = connect(dial, device_key(there, "far"), "far"), "device/far/jobs/run"
    reply = meanwhile(here.post, run, {"~delivery": "fallback", "n": 1})
    assert device.answer({"done": True})["arguments"] == {"n": 1}
    assert ok(reply.result()) == {"done": True}

    refusal = {"code": "unavailable", "message": "The call was not sent: busy", "retryable": True}
    reply = meanwhile(here.post, run, {"~delivery": "fallback"})
    device.send("result", id=device.receive()["id"], ok=False, error=refusal)
    assert reply.result().json == refusal

    becomes("online", "far", *pair)
    reply = meanwhile(here.post, run, {"~delivery": "fallback"})
    device.receive()
    device.socket.close()
    assert (reply.result().status, reply.result().json["retryable"], device.claim()) == (503, False, None)
    assert enqueue(here, run, "fallback")["operationId"] == device.claim()["operationId"]
    becomes("offline", "far", *pair)


def test_a_device_that_reconnects_elsewhere_has_one_line(pair, dial, meanwhile):
    key = device_key(pair[0], "roaming")
    old, new = (connect(dial, through(replica, key), "roaming") for replica in pair)
    assert old.close_code() == 1000
    for replica in pair:
        reply = meanwhile(replica.post, "device/roaming/jobs/run", {})
        new.answer("new")
        assert ok(reply.result()) == "new"
    becomes("online", "roaming", *pair)


def test_idempotency_leases_and_the_quota_hold_with_two_writers(pair, dial):
    device, run = connect(dial, device_key(pair[0], "busy"), "busy"), "device/busy/jobs/run"

    def send(number, **headers):
        return pair[number % 2].post(run, {"~delivery": "mailbox"}, **headers)

    def claim(number):
        return through(pair[number % 2], device.client).call("~device/mailbox/claim", deviceId="busy")

    repeats = at_once(lambda number: send(number, **{"x-tb-idempotency-key": "once"}).json, range(8))
    assert len({each["operationId"] for each in repeats}) == 1
    [lease] = [each["operation"] for each in at_once(claim, range(8)) if "operation" in each]
    ok(device.mailbox("complete", lease, outcome="succeeded", result=7))
    assert ok(manage(pair[1], "get", repeats[0]))["result"] == 7

    each = MAX_OPEN // 16 + 1
    batches = at_once(lambda number: [send(number).status for _ in range(each)], range(16))
    statuses = Counter(status for batch in batches for status in batch)
    assert statuses == {202: MAX_OPEN, 429: 16 * each - MAX_OPEN}


def test_a_device_uploads_through_any_replica_while_its_call_lasts(pair, dial, meanwhile):
    first, second = pair
    device = connect(dial, device_key(first, "camera"), "camera")
    reply = meanwhile(second.post, "device/camera/jobs/run", {})
    call = device.receive()

    def create(replica, token=call["context"]["upload"]["token"]):
        keyless, headers = Client(replica.daemon, None), {"x-tb-store-capability": token}
        return keyless.post("system/store/create_upload", {"contentType": "a/b", "size": 5}, **headers)

    def put(replica, grant):
        path = f"/~store/uploads/{grant['uploadId']}"
        return replica.daemon.http("PUT", path, b"bytes", key=None, headers=grant["headers"])

    finished, unfinished, *_ = [ok(create(replica)) for replica in (second, second, first, first)]
    assert error_of(create(second)) == (429, "rate_limited")
    assert create(second, "forged").status == 403
    stored, again = at_once(lambda replica: ok(put(replica, finished)), pair)
    assert stored == again
    device.send("result", id=call["id"], ok=True)
    ok(reply.result())
    assert create(second).status == 403
    ok(first.post("system/store/create_upload", {"contentType": "a/b"}))  # Written after the call has ended.
    assert put(second, unfinished).status == 403

    link = first.call("system/store/read", uri=stored["uri"])["$ref"].removeprefix(first.daemon.url)
    assert second.daemon.http("GET", link, key=None).body == b"bytes"
    second.call("system/store/delete", uri=stored["uri"])
    assert first.daemon.http("GET", link, key=None).status == 404


def test_a_node_with_a_ttl_ends_once_everywhere(pair):
    pair[0].mount("brief", "context", provider="storage", ttl=1)
    eventually(lambda: all(replica.get("brief/~help").status == 404 for replica in pair))


def test_a_dead_replicas_devices_go_offline_and_are_reclaimed_and_no_others(
    tmp_path, postgres, dial, meanwhile
):
    with Replicas(tmp_path, postgres) as daemons:
        survivor, victim = map(Client, daemons)
        survivor.configure(deviceReclaimSec=8)
        connect(dial, device_key(survivor, "kept"), "kept")
        lost = connect(dial, device_key(victim, "lost"), "lost")
        becomes("online", "lost", survivor)
        reply = meanwhile(survivor.post, "device/lost/jobs/run", {"~delivery": "fallback"})
        lost.receive()
        victim.daemon.stop(signal.SIGKILL)
        assert (reply.result().status, reply.result().json["retryable"]) == (503, False)
        queued = enqueue(survivor, "device/lost/jobs/run", "fallback")
        listed = survivor.call("~device/operations/list", deviceId="lost")["items"]
        assert [each["operationId"] for each in listed] == [queued["operationId"]]
        eventually(lambda: '"online"' not in survivor.get("device/lost/~tree").text, 60)

        victim.daemon.start()
        assert presence(victim, "kept") == "online"
        eventually(lambda: victim.get("device/lost/~tree").status == 404, 60)
        assert (presence(survivor, "kept"), presence(victim, "kept")) == ("online", "online")
