import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import eventually
from tests.support.app import App
from tests.support.devices import ScriptedDevice, device_key, tools
from tests.support.htbp import Client, allow, error_of, http_tool
from tests.support.mcp.scripted import ScriptedServer
from tests.support.upstream import HANG


def entries(admin, **filters):
    return admin.call("system/audit/list", **filters)["items"]


def entry_of(admin, reply):
    [entry] = entries(admin, requestId=reply.headers["X-Request-Id"])
    return entry


def told(entry, *names):
    return tuple(entry.get(name) for name in names)


def mcp_call(client, name, arguments, query=""):
    params = {"name": name, "arguments": arguments}
    return client.post(f"~mcp{query}", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})


@pytest.fixture
def node(admin, upstream, root):
    admin.mount(root, "http", endpoint=upstream.url, tools=[http_tool("echo")])
    return root


def test_a_call_is_told_without_its_arguments(admin, node):
    caller = admin.mint(allow(node), owner="user:ada")
    entry = entry_of(admin, caller.post(f"{node.upper()}/Echo?token=hunter2", {"password": "hunter2"}))
    assert told(entry, "owner", "keyId", "via") == ("user:ada", caller.key_id, "http")
    assert told(entry, "action", "target", "outcome", "change") == ("call", f"{node}/echo", "ok", None)
    stored = b"".join(path.read_bytes() for path in admin.daemon.data_dir.glob("xwbridge.db*"))
    assert b"hunter2" not in stored
    assert caller.key.encode() not in stored


def test_refusals_are_told(admin, node):
    reader = admin.mint(allow(node, "read"))
    too_large = {"Content-Length": str(1 << 40)}
    for reply, outcome in [
        (reader.post(f"{node}/echo"), "permission_denied"),
        (reader.post("system/sk/write"), "not_found"),
        (reader.register("elsewhere", "directory"), "permission_denied"),
        (admin.post(f"{node}/echo", b"{"), "invalid_argument"),
        (admin.post("%zz/" + "x" * 5000), "invalid_argument"),
        (admin.post(f"{node}/echo", b"", **too_large), "invalid_argument"),
    ]:
        entry = entry_of(admin, reply)
        assert told(entry, "outcome", "change") == (outcome, None)
        assert 0 < len(entry["target"]) <= 512


def test_mcp_calls_name_the_tool_that_they_reached(admin, node):
    caller = admin.mint(allow(node))
    listed = caller.post("~mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    [name] = [tool["name"] for tool in listed.json["result"]["tools"] if "echo" in tool["name"]]
    for reply, target, outcome in [
        (mcp_call(caller, name, {}), f"{node}/echo", "ok"),
        (mcp_call(caller, "tb_call", {"path": node, "tool": "echo"}, "?mode=search"), f"{node}/echo", "ok"),
        (
            mcp_call(caller, "tb_call", {"path": "system/sk/list"}, "?mode=search"),
            "system/sk/list",
            "not_found",
        ),
        (mcp_call(caller, "unheard_of", {}), "unheard_of", "not_found"),
    ]:
        assert told(entry_of(admin, reply), "via", "target", "outcome") == ("mcp", target, outcome)
    assert len(entries(admin, keyId=caller.key_id)) == 4


def test_changes_can_be_listed_alone(admin, node):
    admin.call("system/status/get")
    admin.set_secret("name", "value")
    admin.unmount(node)
    assert [told(entry, "action", "target", "subject") for entry in entries(admin, changes=True)[:3]] == [
        ("call", "system/registry/delete", node),
        ("call", "system/secret/set", None),
        ("register", node, node),
    ]


@pytest.mark.parametrize(("mount", "outcome"), [(None, "ok"), ("not-its-own", "permission_denied")])
def test_a_devices_hello_is_told(admin, root, mount, outcome):
    owner = device_key(admin, root)
    device = ScriptedDevice(owner, root)
    with device.socket:
        device.hello(tools("jobs", "build"), mount=mount)
    [entry] = entries(admin, keyId=owner.key_id)
    assert told(entry, "via", "target", "outcome") == ("device", mount or f"device/{root}", outcome)


def test_an_export_of_keys_counts_as_a_change_and_an_idle_executor_does_not(admin):
    observed = {"image": "default", "hostPort": 8787, "bindAddress": "127.0.0.1"}
    instance_id = admin.call("system/keys/status")["instanceId"]
    admin.call("system/deployment/claim", agentId="a", instanceId=instance_id, observed=observed)
    assert entry_of(admin, admin.post("system/keys/backup"))["change"]
    assert entries(admin, prefix="system/deployment") == []


def test_a_routine_health_check_leaves_nothing_unless_it_is_refused(admin):
    monitor, outsider = admin.mint(allow("system/status", "read")), admin.mint(allow("tools/**"))
    routine = monitor.post("system/status/health", {})
    assert entry_of(admin, monitor.post("system/status/health", {"maxAgeSec": 0}))["outcome"] == "ok"
    assert entry_of(admin, outsider.post("system/status/health", {}))["outcome"] == "not_found"
    assert entries(admin, requestId=routine.headers["X-Request-Id"]) == []


def test_a_stranger_leaves_nothing(admin):
    marker = admin.post("system/status/get").headers["X-Request-Id"]
    for path in ("system/sk/write", "a/~register", "~mcp", "acp/rpc", "~store/uploads/x"):
        for key in (None, "wrong"):
            assert Client(admin.daemon, key).post(path, {}).status >= 400
    assert entries(admin)[0]["requestId"] == marker


def test_only_an_admin_reads_it(admin):
    reader = admin.mint(allow("**"))
    assert error_of(reader.post("system/audit/list")) == (403, "permission_denied")


def test_pages_hold_each_entry_once_while_more_arrive(admin, root):
    for number in range(7):
        admin.post(f"{root}/{number}")
    seen, options = [], {"limit": 3}
    while options.get("cursor", True):
        page = admin.call("system/audit/list", prefix=root, opts=options)
        seen += [entry["target"] for entry in page["items"]]
        options["cursor"] = page.get("cursor")
        admin.post(f"{root}/later")
    assert seen == [f"{root}/{number}" for number in reversed(range(7))]
    assert entries(admin, until="2001-01-01T00:00:00Z") == entries(admin, since="9999-01-01T00:00:00Z") == []


@pytest.mark.parametrize("transport", ["sse", "websocket"])
def test_a_sessions_story_is_told(admin, transport):
    thread = App(admin.daemon, transport).thread("agent")
    turn = thread.send("ASK rm private-words", canApprove=True)
    thread.call("session.approve", approvalId=turn.until("approval")["approvalId"], decision="deny")
    assert turn.result["success"]
    thread.say("ASK again")
    thread.say("yes", method="session.message")
    thread.cancel()
    thread.close()

    story = entries(admin, subject=thread.id)[::-1]
    assert [told(entry, "action", "outcome", "decision") for entry in story] == [
        ("session.approve", "ok", "deny"),
        ("turn", "completed", None),
        ("session.start", "completed", None),
        ("session.start", "waiting", None),
        ("turn", "completed", None),
        ("session.message", "completed", "allow"),
        ("session.cancel", "no_effect", None),
        ("session.close", "ok", None),
    ]
    assert told(story[1], "requestId", "keyId") == told(story[2], "requestId", "keyId")
    assert (story[1]["target"], story[4]["requestId"]) == ("agents/agent", story[3]["requestId"])
    assert len({entry["requestId"] for entry in story}) == 6
    assert "private-words" not in json.dumps(story)


def test_a_turn_is_told_after_its_client_has_left(admin, tmp_path):
    thread = App(admin.daemon).thread("agent")
    turn = thread.send(f"WAIT {tmp_path / 'go'}")
    turn.until("delta")
    turn.close()
    eventually(lambda: entries(admin, subject=thread.id, outcome="disconnected"))
    (tmp_path / "go").touch()
    eventually(lambda: entries(admin, subject=thread.id, action="turn", outcome="completed"))


def test_a_tools_own_error_is_told(admin, root):
    with ScriptedServer() as server:
        admin.mount(root, "mcp", url=server.url)
        admin.call(f"{root}/echo")
        server.fault = lambda exchange: exchange.answer(result={"content": [], "isError": True})
        replies = (
            admin.post(f"{root}/echo"),
            mcp_call(admin, "tb_call", {"path": f"{root}/echo"}, "?mode=search"),
        )
    assert [entry_of(admin, reply)["outcome"] for reply in replies] == ["tool_error"] * 2


def test_a_requests_id_is_in_the_log_lines_that_it_causes(admin, root):
    with ScriptedServer() as server:
        admin.mount(root, "mcp", url=server.url)
        admin.call(f"{root}/echo")
        server.fault = lambda exchange: exchange.answer(error={"code": -32603, "message": "broken"})
        reply = admin.post(f"{root}/echo")
    assert f"warn [{reply.headers['X-Request-Id']}]: {root} answered with an error" in admin.daemon.log


@pytest.mark.programs
def test_a_clean_stop_loses_nothing(start_daemon, upstream):
    admin = Client(start_daemon(drain_seconds=0.1))
    upstream.routes["/hang"] = lambda request: HANG
    admin.mount("slow", "http", endpoint=upstream.url, tools=[http_tool("hang", "/hang")])
    with ThreadPoolExecutor() as pool:
        pool.submit(admin.post, "slow/hang")
        eventually(lambda: upstream.at("/hang"))
        admin.set_secret("name", "value")
        admin.daemon.restart()
    assert [told(entry, "target", "outcome") for entry in entries(admin)] == [
        ("slow/hang", "interrupted"),
        ("system/secret/set", "ok"),
        ("slow", "ok"),
    ]
