import pytest

from tests.support.daemon import Daemon
from tests.support.devices import ScriptedDevice, device_key, enqueue, manage, tools
from tests.support.htbp import Client, allow, error_of, ok
from tests.support.mcp import call_tool
from tests.toolbox.conftest import TOOLS


@pytest.fixture
def thread(bench, node):
    thread = bench.thread(bench.user(allow(node)))
    yield thread
    thread.close()


def answer(thread, approval, decision):
    return thread.call("session.approve", approvalId=approval["approvalId"], decision=decision)["accepted"]


def test_an_approval_is_for_that_call_and_good_once(bench, node, thread, upstream, meanwhile):
    turn = bench.begin(thread, canApprove=True)
    first = meanwhile(turn.agent.post, f"{node}/wipe", {"table": "logs", "all": True})
    approval = turn.exchange.until("approval")

    assert approval["command"] == f'{node}/wipe {{"all": true, "table": "logs"}}'
    assert not upstream.seen
    assert answer(thread, approval, "allow")
    ok(first.result())

    second = meanwhile(turn.agent.post, f"{node}/wipe", {"table": "logs", "all": True})
    again = turn.exchange.until("approval")
    assert not answer(thread, approval, "allow")
    assert answer(thread, again, "deny")
    assert error_of(second.result()) == (403, "permission_denied")
    assert [seen.json for seen in upstream.seen] == [{"table": "logs", "all": True}]


def test_the_call_tool_is_held_once_and_only_for_a_tool_that_needs_it(
    bench, node, thread, upstream, meanwhile
):
    turn = bench.begin(thread, canApprove=True)
    call_tool(turn.agent, "tb_call", {"path": node, "tool": "echo"}, "?mode=auto")
    held = meanwhile(call_tool, turn.agent, "tb_call", {"path": node, "tool": "wipe"}, "?mode=auto")
    approval = turn.exchange.until("approval")

    assert approval["command"] == f"{node}/wipe {{}}"
    answer(thread, approval, "allow")
    assert "isError" not in held.result()["result"]
    assert [seen.target for seen in upstream.seen] == ["/echo", "/wipe"]


def test_it_is_asked_in_the_chat(bench, node, thread, upstream, meanwhile):
    turn = bench.begin(thread)
    held = meanwhile(turn.agent.post, f"{node}/wipe", {"table": "logs"})

    assert f'{node}/wipe {{"table": "logs"}}' in turn.exchange.result["output"]
    assert not upstream.seen
    rest = thread.send("yes")
    ok(held.result())
    turn.finish()
    assert rest.result["status"] == "completed"


def test_cancelling_the_turn_denies_it(bench, node, thread, upstream, meanwhile):
    turn = bench.begin(thread, canApprove=True)
    held = meanwhile(turn.agent.post, f"{node}/wipe")
    approval = turn.exchange.until("approval")
    thread.cancel()

    assert error_of(held.result()) == (403, "permission_denied")
    assert not answer(thread, approval, "allow")
    assert not upstream.seen


def test_revoking_the_callers_key_denies_it(bench, node, upstream, meanwhile):
    user = bench.user(allow(node), owner=node)
    turn = bench.begin(thread := bench.thread(user), canApprove=True)
    held = meanwhile(turn.agent.post, f"{node}/wipe")
    approval = turn.exchange.until("approval")
    bench.admin.call("system/sk/delete", id=user.key_id)
    same_thread = bench.thread(bench.user(owner=node), session_id=thread.id)

    assert error_of(held.result()) == (403, "permission_denied")
    assert not answer(same_thread, approval, "allow")
    assert not upstream.seen
    same_thread.close()


def test_a_remotes_tool_is_held_too(bench, root, upstream, meanwhile, tmp_path):
    with Daemon(tmp_path) as far:
        Client(far).mount("db", "http", endpoint=upstream.url, tools=TOOLS)
        bench.admin.configure(remoteAllowlist=["127.0.0.1"])
        bench.admin.set_secret(root, Client(far).mint(allow("**")).key)
        bench.admin.mount(root, "remote", baseUrl=far.url, skRef=root)
        thread = bench.thread(bench.user(allow(f"{root}/**")))
        turn = bench.begin(thread, canApprove=True)
        held = meanwhile(turn.agent.post, f"{root}/db/wipe")
        answer(thread, turn.exchange.until("approval"), "deny")

        assert error_of(held.result()) == (403, "permission_denied")
        ok(turn.agent.post(f"{root}/db/echo"))
        assert [seen.target for seen in upstream.seen] == ["/echo"]
        turn.finish()


def test_a_tool_that_is_unmounted_meanwhile_is_not_called(bench, node, thread, upstream, meanwhile):
    turn = bench.begin(thread, canApprove=True)
    held = meanwhile(turn.agent.post, f"{node}/wipe")
    approval = turn.exchange.until("approval")
    bench.admin.unmount(node)
    answer(thread, approval, "allow")

    assert error_of(held.result()) == (404, "not_found")
    assert not upstream.seen


def test_a_call_for_a_devices_mailbox_is_held_and_then_the_callers_to_cancel(bench, root, meanwhile):
    wipe = {"name": "wipe", "delivery": "mailbox", "effect": "destructive"}
    device = ScriptedDevice(device_key(bench.admin, root), root)
    device.hello(tools("disk") | {"cmds": [wipe]})
    user = bench.user(allow(f"device/{root}/**"))
    turn = bench.begin(thread := bench.thread(user), canApprove=True)
    held = meanwhile(enqueue, turn.agent, f"device/{root}/disk/wipe")
    approval = turn.exchange.until("approval")

    assert device.claim() is None
    answer(thread, approval, "allow")
    assert ok(manage(user, "cancel", held.result()))["state"] == "cancelled"
    turn.finish()
    device.socket.close()
