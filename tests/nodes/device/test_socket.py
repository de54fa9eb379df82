import pytest
from websockets.exceptions import InvalidStatus

from tests.support import eventually
from tests.support.devices import device_key, enqueue, presence, tools
from tests.support.htbp import Client, allow, error_of, http_tool, ok


def children(client, path):
    return [child["path"].rpartition("/")[2] for child in client.help(path).get("children", [])]


def test_a_hello_mounts_the_shell_the_files_and_the_listed_nodes(admin, device, root):
    web = {"kind": "http", "endpoint": "https://example.com", "tools": [http_tool("look")]}
    plain = {"path": "web", "kind": "http", "description": "Not the device's", "config": web}
    expose = {"shell": {"allow": ["git"]}, "fs": {"roots": ["/srv/a"], "readOnly": True}, "environment": {}}
    ready = device.hello(tools("Jobs", "Build both"), plain, **expose)
    assert ready == {"type": "ready", "mountPath": f"device/{root}"}
    top = f"device/{root}"
    assert admin.help(top)["node"]["description"].endswith(" (online)")
    assert admin.get(f"{top}/~tree").json["online"] is True
    assert children(admin, top) == ["fs", "jobs", "shell", "web"]
    [run] = admin.help(f"{top}/shell")["cmds"]
    assert (run["name"], run["effect"], run["confirm"], "git" in run["h"]) == (
        "exec",
        "destructive",
        True,
        True,
    )
    assert [cmd["name"] for cmd in admin.help(f"{top}/fs")["cmds"]] == ["list", "get", "search"]
    assert "  delivery both\n" in admin.get(f"{top}/jobs/~help", accept="text/plain").text
    node = admin.call("system/registry/get", path=top)
    assert (node["deviceId"], node["online"], "device" in node) == (root, True, False)
    assert error_of(admin.post(f"{top}/fs/delete", {"path": "a/x"})) == (403, "permission_denied")
    assert error_of(admin.post(f"{top}/shell/other")) == (400, "invalid_argument")
    assert error_of(admin.post(f"{top}/jobs/other")) == (404, "not_found")


@pytest.mark.parametrize(
    ("path", "arguments"),
    [("shell/exec", {"command": "ls"}), ("fs/get", {"path": "a/b"}), ("any/thing", {"n": 2**70})],
)
def test_a_call_reaches_the_device_and_its_value_the_caller(admin, device, root, meanwhile, path, arguments):
    device.hello(tools("any") | {"cmds": None}, shell={}, fs={"roots": ["a"]})
    caller = admin.mint(allow("device/**"), owner="user:ann")
    reply = meanwhile(caller.post, f"device/{root}/{path}", arguments)
    call = device.answer({"n": 2**70})
    assert (call["path"], call["arguments"]) == (path, arguments)
    assert call["context"]["caller"] == {"keyId": caller.key_id, "owner": "user:ann"}
    assert ok(reply.result()) == {"n": 2**70}


def test_the_first_result_counts_and_an_error_keeps_its_code(admin, device, root, meanwhile):
    device.hello(tools("jobs", "build"))
    reply = meanwhile(admin.post, f"device/{root}/jobs/build")
    id = device.receive()["id"]
    device.send("result", id=id, ok=False, error={"code": "conflict", "message": "Busy", "retryable": True})
    device.send("result", id=id, ok=True, value=1)
    # Only three codes may be retryable, whatever a device says.
    assert (error_of(reply.result()), reply.result().json["retryable"]) == ((409, "conflict"), False)
    device.send("ping")
    assert device.socket.recv(30) == '{"type":"pong"}'


def test_a_call_may_upload_for_its_caller_until_it_ends(admin, device, root, meanwhile):
    device.hello(tools("camera", "shoot"))
    reply = meanwhile(admin.post, f"device/{root}/camera/shoot")
    call = device.receive()
    stranger, capability = (
        Client(admin.daemon, None),
        {"x-tb-store-capability": call["context"]["upload"]["token"]},
    )
    grant = ok(stranger.post("system/store/create_upload", {"contentType": "image/png"}, **capability))
    ok(admin.daemon.http("PUT", grant["url"], b"pixels", key=None, headers=grant["headers"]))
    device.send("result", id=call["id"], ok=True, value=grant["objectUri"])
    stored = admin.call("system/store/stat", uri=ok(reply.result()))
    assert (stored["owner"], stored["producer"]) == ("user:admin", f"device:{root}")
    assert stranger.post("system/store/create_upload", {"contentType": "a/b"}, **capability).status == 403


def test_only_a_call_that_was_not_sent_is_retryable(admin, device, root, meanwhile):
    device.hello(tools("jobs", "build"))
    reply = meanwhile(admin.post, f"device/{root}/jobs/build")
    device.receive()
    device.socket.close()
    assert (reply.result().status, reply.result().json["retryable"]) == (503, False)
    offline = admin.post(f"device/{root}/jobs/build")
    assert (offline.status, offline.json["retryable"], presence(admin, root)) == (503, True, "offline")


def test_a_newer_connection_replaces_the_older_and_its_nodes(admin, device, dial, root, meanwhile):
    device.hello(tools("old", "a"), tools("kept", "a"))
    newer = dial(device.client, root)
    newer.hello(tools("kept", "a"), tools("new/deep", "a"))
    assert device.close_code() == 1000
    assert (presence(admin, root), children(admin, f"device/{root}")) == ("online", ["kept", "new"])
    reply = meanwhile(admin.post, f"device/{root}/kept/a")
    newer.answer("newer")
    assert ok(reply.result()) == "newer"


def test_another_key_cannot_take_a_device_id(admin, device, dial, root):
    device.hello(tools("jobs", "build"))
    other = dial(admin.mint(allow(f"{root}/**", "register")), root)
    assert other.hello(mount=root)["error"]["code"] == "conflict"
    assert presence(admin, root) == "online"


def test_a_device_that_moves_leaves_nothing_behind(admin, dial, root):
    client = admin.mint(allow(f"{root}/**", "register"))
    dial(client, root).hello(tools("jobs", "build"), mount=f"{root}/here")
    assert dial(client, root + "b").hello(mount=f"{root}/here")["error"]["code"] == "conflict"
    dial(client, root).hello(tools("jobs", "build"), mount=f"{root}/There")
    assert children(admin, root) == ["there"]


@pytest.mark.parametrize(
    ("expose", "code"),
    [
        ({"nodes": [tools("a", "x"), tools("A", "x")]}, "invalid_argument"),
        ({"nodes": [tools("a", "x"), tools("b", "x", "X")]}, "invalid_argument"),
        ({"nodes": [tools("a", "x"), tools("../b", "x")]}, "invalid_argument"),
        ({"nodes": [tools("a", "x"), tools("secret", "x")]}, "permission_denied"),
        ({"fs": {"roots": ["/a/same", "C:\\b\\same"]}}, "invalid_argument"),
    ],
)
def test_a_hello_with_one_fault_writes_nothing(admin, dial, root, expose, code):
    scopes = (allow("device/**", "register"), allow("device/*/secret", "register") | {"effect": "deny"})
    device = dial(admin.mint(*scopes), root)
    device.send("hello", deviceId=root, expose=expose)
    assert (device.receive()["error"]["code"], device.close_code()) == (code, 1008)
    assert admin.get(f"device/{root}/~help").status == 404


@pytest.mark.parametrize(
    ("greeted", "frame"),
    [
        (False, '{"type":"ping"}'),
        (False, '{"type":"hello","deviceId":"other","expose":{}}'),
        (True, "not JSON"),
        (True, '{"type":"hello","deviceId":"x","expose":{}}'),
        (True, '{"type":"cancel","id":"1"}'),
        (True, '{"type":"result","id":"1","ok":false}'),
    ],
)
def test_a_frame_out_of_place_ends_the_connection(device, greeted, frame):
    if greeted:
        device.hello()
    device.socket.send(frame)
    assert (device.receive()["error"]["code"], device.close_code()) == ("invalid_argument", 1008)


def test_the_upgrade_needs_a_key_and_a_valid_id(admin, dial):
    for client, id, status in ((Client(admin.daemon, "wrong"), "a", 401), (admin, "a%2Fb", 400)):
        with pytest.raises(InvalidStatus) as refused:
            dial(client, id)
        assert refused.value.response.status_code == status


def test_only_a_hello_can_route_a_node_to_a_device(admin, device, root):
    device.hello(tools("jobs", "build"))
    config = admin.call("system/registry/get", path=f"device/{root}/jobs")["config"]
    assert config.pop("kind") == "tool"
    assert error_of(admin.register(f"{root}/copy", "tool", **config)) == (400, "invalid_argument")


def test_a_device_stays_while_its_key_may_register_and_no_longer(admin, device, root):
    device.hello(tools("jobs", "build"))
    admin.call("system/sk/update", id=device.client.key_id, patch={"scopes": [allow("**", "register")]})
    device.send("ping")
    assert device.receive() == {"type": "pong"}
    admin.call("system/sk/update", id=device.client.key_id, patch={"scopes": []})
    assert (device.receive()["error"]["code"], device.close_code()) == ("permission_denied", 1008)
    assert presence(admin, root) == "offline"


def test_timeouts_restarts_and_reclaim(start_daemon, dial):
    daemon = start_daemon(devices={"call_seconds": 0.2})
    admin = Client(daemon)
    device = dial(device_key(admin, "gone"), "gone")
    device.hello(tools("jobs", "build both"))
    late = admin.post("device/gone/jobs/build", {"~delivery": "fallback"})
    assert (late.status, late.json["retryable"]) == (503, False)
    call = device.receive()
    assert device.receive() == {"type": "cancel", "id": call["id"]}
    assert admin.call("~device/operations/list", deviceId="gone") == {"items": []}

    daemon.settings["devices"] = {}
    daemon.restart()
    assert presence(admin, "gone") == "offline"
    enqueue(admin, "device/gone/jobs/build", "fallback")
    dial(device_key(admin, "here"), "here").hello()
    admin.configure(deviceReclaimSec=1)
    eventually(lambda: children(admin, "device") == ["here"])
    assert device.claim()["path"] == "jobs/build"
