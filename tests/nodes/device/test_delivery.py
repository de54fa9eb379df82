import json

import pytest

from tests.support import eventually
from tests.support.devices import enqueue, manage, presence, tools
from tests.support.htbp import allow, error_of, ok
from tests.support.mcp import call_tool, projected

REFUSED = {"code": "unavailable", "message": "Not now", "retryable": True}


@pytest.fixture
def jobs(device, root):
    device.hello(tools("jobs", "live", "later mailbox", "either both"), shell={}, fs={"roots": ["a"]})
    return f"device/{root}/jobs"


@pytest.mark.parametrize(
    ("command", "statuses"),
    [("live", [200, 200, 400, 400]), ("later", [400, 400, 202, 202]), ("either", [200, 200, 202, 200])],
)
def test_each_policy_with_each_kind_of_command(admin, device, jobs, meanwhile, command, statuses):
    for policy, status in zip((None, "realtime", "mailbox", "fallback"), statuses, strict=True):
        reply = meanwhile(
            admin.post, f"{jobs}/{command}", {"n": 1} | ({"~delivery": policy} if policy else {})
        )
        if status == 200:
            assert device.answer()["arguments"] == {"n": 1}
        way = policy and {200: "realtime", 202: "mailbox"}.get(status)
        assert (reply.result().status, reply.result().headers["x-tb-delivery"]) == (status, way)


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("shell/exec", {"command": "ls", "~delivery": "realtime"}, {}),
        ("fs/list", {"~delivery": "realtime"}, {}),
        ("jobs/either", {"~delivery": "soon"}, {}),
        ("jobs/either", {"~other": 1}, {}),
        ("jobs/later?ttlSeconds=0", {"~delivery": "mailbox"}, {}),
        ("jobs/later?ttlSeconds=604801", {"~delivery": "mailbox"}, {}),
        ("jobs/either?ttl=5", {"~delivery": "fallback"}, {}),
        ("jobs/later", {"~delivery": "mailbox"}, {"x-tb-idempotency-key": "k" * 256}),
    ],
)
def test_what_cannot_be_delivered_is_refused(admin, jobs, root, path, body, headers):
    assert error_of(admin.post(f"device/{root}/{path}", body, **headers)) == (400, "invalid_argument")


def test_what_queueing_takes_is_ignored_where_nothing_can_be_queued(admin, device, jobs, meanwhile):
    key = {"x-tb-idempotency-key": "k" * 256}
    reply = meanwhile(lambda: admin.post(f"{jobs}/either?ttlSeconds=0", {"~delivery": "realtime"}, **key))
    device.answer()
    assert reply.result().status == 200


def test_an_idempotency_key_is_its_owners(admin, jobs):
    def operation(owner):
        client, key = admin.mint(allow("device/**"), owner=owner), {"x-tb-idempotency-key": "k" * 255}
        return client.post(f"{jobs}/later", {"~delivery": "mailbox"}, **key).json["operationId"]

    assert operation("ann") == operation("ann") != operation("bob")


def test_fallback_queues_only_what_was_not_sent(admin, device, jobs, root, meanwhile):
    reply = meanwhile(admin.post, f"{jobs}/either", {"~delivery": "fallback"})
    device.send("result", id=device.receive()["id"], ok=False, error=REFUSED)
    assert reply.result().json == REFUSED
    reply = meanwhile(admin.post, f"{jobs}/either", {"~delivery": "fallback"})
    device.receive()
    device.socket.close()
    assert (reply.result().status, reply.result().json["retryable"], device.claim()) == (503, False, None)
    assert enqueue(admin, f"{jobs}/either", "fallback")["state"] == "queued"


def test_a_retry_of_a_queued_call_does_not_run_live_as_well(admin, device, dial, jobs, root):
    def send(body, query=""):
        return admin.post(f"{jobs}/either{query}", body, **{"x-tb-idempotency-key": "once"})

    device.socket.close()
    eventually(lambda: presence(admin, root) == "offline")
    first = send({"~delivery": "fallback", "a": {"x": 1, "y": 2}})
    dial(device.client, root).hello(tools("jobs", "either both"))
    again = send({"a": {"y": 2, "x": 1}, "~delivery": "fallback"})
    assert (again.status, again.json) == (202, first.json)
    assert error_of(send({"~delivery": "mailbox", "a": 2})) == (409, "conflict")
    assert send({"~delivery": "mailbox", "a": {"x": 1, "y": 2}}, "?ttlSeconds=5").status == 409


def test_an_operation_from_the_call_to_its_result_is_never_on_disk_in_the_clear(admin, device, jobs, root):
    queued = enqueue(admin, f"{jobs}/later", text="private-argument")
    assert queued.keys() == {
        *("operationId", "commandId", "deviceId", "mountPath", "targetPath", "caller", "traceId", "state"),
        *("attempt", "executionMayHaveOccurred", "createdAt", "updatedAt", "expiresAt"),
    }
    lease = device.claim()
    assert (lease["path"], lease["arguments"], lease["attempt"]) == (
        "jobs/later",
        {"text": "private-argument"},
        1,
    )
    assert ok(manage(admin, "cancel", queued))["state"] == "claimed"
    assert "cancelRequestedAt" in ok(device.mailbox("renew", lease))
    assert error_of(device.mailbox("complete", lease, outcome="failed")) == (400, "invalid_argument")
    done = ok(device.mailbox("complete", lease, outcome="succeeded", result="private-result"))
    assert (done["result"], ok(manage(admin, "get", queued))) == ("private-result", done)
    [listed] = admin.call("~device/operations/list", deviceId=root)["items"]
    assert listed | {"result": "private-result"} == done != listed
    stored = b"".join(path.read_bytes() for path in admin.daemon.data_dir.glob("xwbridge.db*"))
    assert queued["operationId"].encode() in stored
    assert b"private-" not in stored


def test_operations_are_for_their_owner_and_the_targets_admin(admin, jobs, root):
    ann, ann_too, bob = (admin.mint(allow("device/**"), owner=owner) for owner in ("ann", "ann", "bob"))
    keeper = admin.mint(allow(f"{jobs}/either", "admin"), owner="keeper")
    hers = [enqueue(ann, f"{jobs}/{name}") for name in ("later", "either", "later")]
    enqueue(bob, f"{jobs}/later")
    assert [manage(client, "get", hers[0]).status for client in (ann_too, admin, bob, keeper)] == [
        200,
        200,
        404,
        404,
    ]
    assert manage(bob, "cancel", hers[0]).status == 404
    assert ok(manage(keeper, "cancel", hers[1]))["state"] == "cancelled"

    def listed(client, **opts):
        page = client.call("~device/operations/list", deviceId=root, opts=opts)
        return [item["operationId"] for item in page["items"]], page.get("cursor")

    ids = [operation["operationId"] for operation in hers]
    newest, cursor = listed(ann_too, limit=2)
    assert (newest, listed(ann, limit=2, cursor=cursor)) == ([ids[2], ids[1]], ([ids[0]], None))
    assert listed(keeper, limit=1) == listed(ann, states=["cancelled"]) == ([ids[1]], None)


def test_only_the_devices_own_key_claims_and_only_while_it_may_register(admin, device, dial, jobs, root):
    enqueue(admin, f"{jobs}/later")
    enqueue(admin, f"{jobs}/later")
    other = dial(admin, root)
    assert other.claim() is None
    lease = device.claim()
    assert other.mailbox("renew", lease).status == 409
    assert other.mailbox("complete", lease, outcome="result_unknown").status == 409
    admin.call("system/sk/update", id=device.client.key_id, patch={"scopes": []})
    assert device.mailbox("claim").status == device.mailbox("renew", lease).status == 403


def test_queueing_needs_rights_on_the_command_itself(admin, jobs):
    assert admin.mint(allow(jobs)).post(f"{jobs}/later", {"~delivery": "mailbox"}).status == 403


def test_payloads_have_a_limit(admin, device, jobs):
    enqueue(admin, f"{jobs}/later", text="x" * (255 << 10))
    lease = device.claim()
    for reply in (
        admin.post(f"{jobs}/later", {"~delivery": "mailbox", "text": "x" * (256 << 10)}),
        device.mailbox("complete", lease, outcome="succeeded", result="x" * (256 << 10)),
        device.mailbox("complete", lease, outcome="succeeded", result="x" * (272 << 10)),
    ):
        assert (reply.status, reply.json["retryable"]) == (429, False)
    assert ok(device.mailbox("complete", lease, outcome="succeeded", result=None))["result"] is None


def test_an_mcp_client_chooses_delivery_too(admin, device, root, meanwhile):
    strict = {
        "name": "go",
        "delivery": "both",
        "inputSchema": {"type": "object", "additionalProperties": False},
    }
    device.hello(tools("jobs") | {"cmds": [strict]})
    name = projected(admin)[f"device/{root}/jobs/go"]["name"]
    queued = call_tool(admin, name, {"~delivery": "mailbox"})["result"]["structuredContent"]
    assert (queued["delivery"], queued["operation"]["state"]) == ("mailbox", "queued")
    reply = meanwhile(call_tool, admin, name, {"~delivery": "fallback"})
    device.answer(7)
    assert reply.result()["result"]["structuredContent"] == {"delivery": "realtime", "result": 7}


def test_a_renamed_tool_is_queued_under_the_name_that_callers_use(admin, device, root):
    device.hello(tools("jobs", "buildAll both") | {"virtualize": {"rename": {"buildall": "make"}}})
    assert enqueue(admin, f"device/{root}/jobs/make")["targetPath"] == f"device/{root}/jobs/make"
    assert device.claim()["path"] == "jobs/buildAll"


def test_bytes_that_are_not_utf8_reach_neither_a_device_nor_its_caller(admin, device, jobs, root):
    arguments = b'{"~delivery": "mailbox", "a": "\xff"}'
    assert error_of(admin.post(f"{jobs}/later", arguments)) == (400, "invalid_argument")
    enqueue(admin, f"{jobs}/later")
    lease = {name: value for name, value in device.claim().items() if name in ("operationId", "leaseId")}
    done = json.dumps({"deviceId": root, **lease, "outcome": "succeeded", "result": "?"}).encode()
    reply = device.client.post("~device/mailbox/complete", done.replace(b"?", b"\xff"))
    assert error_of(reply) == (400, "invalid_argument")


def test_nor_do_they_pass_through_mcp(admin, jobs):
    name = projected(admin)[f"{jobs}/later"]["name"]
    params = {"name": name, "arguments": {"~delivery": "mailbox", "a": "?"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
    assert "UTF-8" in admin.post("~mcp", request.replace(b"?", b"\xff")).json["error"]["message"]
