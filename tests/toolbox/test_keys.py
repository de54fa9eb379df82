import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support import eventually, free_port, scripted_agent
from tests.support.app import App, envelope
from tests.support.cluster import Replicas
from tests.support.daemon import ADMIN_KEY, APP_KEY
from tests.support.federation import command, help_page
from tests.support.htbp import ACTIONS, Client, allow, deny, error_of, http_tool, ok
from tests.support.mcp import call_tool, projected, rpc
from tests.support.processes import agents_of, is_alive
from tests.support.upstream import Upstream
from tests.toolbox.conftest import Bench

AUTO = "?mode=auto"


def is_dead(agent):
    return agent.get("~help").status == 401


def test_an_agent_calls_what_its_caller_may_and_nothing_else(bench, node, upstream):
    bench.mount(f"{node}-other", upstream)
    user = bench.user(allow(node), deny(f"{node}/wipe", "call"))
    turn = bench.begin(bench.thread(user))

    assert list(projected(turn.agent, AUTO)) == [f"{node}/echo"]
    assert "result" in call_tool(turn.agent, f"{node}__echo", query=AUTO)
    assert error_of(turn.agent.post(f"{node}-other/echo")) == (404, "not_found")
    assert error_of(turn.agent.post(f"{node}/wipe")) == (403, "permission_denied")
    assert len(upstream.seen) == 1
    turn.finish()


def test_an_agents_call_to_a_remotes_mailbox_keeps_its_idempotency_key_and_its_ttl(bench, upstream, root):
    queued = command("/lab/backup", delivery="mailbox")
    upstream.routes["/lab/backup/~help"] = lambda _: help_page("lab/backup", cmds=[queued])
    bench.admin.call("system/federation/add", host="127.0.0.1")
    bench.admin.mount(root, "remote", baseUrl=upstream.url)
    turn = bench.begin(bench.thread(bench.user(allow(f"{root}/**"))))
    for given in ("monday", "monday", "tuesday"):
        header = {"x-tb-idempotency-key": given}
        ok(turn.agent.post(f"{root}/lab/backup?ttlSeconds=5", {"~delivery": "mailbox"}, **header))
    turn.finish()
    bench.admin.unmount(root)

    calls = [seen for seen in upstream.seen if "~" not in seen.target]
    first, repeat, other = (seen.headers["x-tb-idempotency-key"] for seen in calls)
    assert first == repeat != other
    assert {seen.target for seen in calls} == {"/lab/backup?ttlSeconds=5"}


def test_even_an_admins_agent_gets_no_management_no_agents_and_no_other_route(bench, node, upstream):
    turn = bench.begin(bench.thread(Client(bench.daemon, ADMIN_KEY)))
    agent = turn.agent

    assert error_of(agent.post("system/sk/list")) == (403, "permission_denied")
    assert agent.register("mine", "directory").status == 403
    assert error_of(agent.post("agents/plain/run", {"prompt": "hi"})) == (404, "not_found")
    assert error_of(agent.post("acp/rpc", envelope("session.list", {}))) == (404, "not_found")
    assert Client(bench.daemon, agent.key).get("~help").status == 401
    assert is_dead(Client(agent.daemon, ADMIN_KEY))
    turn.finish()


def test_with_no_tools_there_is_no_server_no_port_and_no_further_process(tmp_path, upstream):
    bench = Bench(tmp_path, agent_tools={"port": (port := free_port())})
    with bench.daemon:
        App(bench.daemon).wait_until_ready("plain")
        before = agents_of(bench.daemon)
        turns = [bench.begin(bench.thread(bench.admin))]
        bench.mount("tools", upstream)
        turns.append(bench.begin(bench.thread(Client(bench.daemon, APP_KEY))))

        assert [turn.agent for turn in turns] == [None, None]
        assert agents_of(bench.daemon) == before
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", port)) != 0
        assert all(turn.finish()["success"] for turn in turns)


def test_each_session_has_its_own_key_and_owner_and_the_trail_leads_to_the_caller(bench, node):
    user = bench.user(allow(node))
    threads = [bench.thread(user), bench.thread(user)]
    turns = [bench.begin(thread) for thread in threads]
    ids = [turn.agent.post(f"{node}/echo").headers["X-Request-Id"] for turn in turns]
    entries = [bench.admin.call("system/audit/list", requestId=id)["items"][0] for id in ids]

    assert turns[0].agent.key != turns[1].agent.key
    assert [(e["keyId"], e["subject"]) for e in entries] == [(user.key_id, thread.id) for thread in threads]
    assert len({entry["owner"] for entry in entries if entry["owner"].startswith("session:")}) == 2
    for turn in turns:
        turn.finish()


def test_the_key_is_in_no_command_line_environment_log_or_file(bench, node):
    turn = bench.begin(bench.thread(bench.user(allow(node))))
    files = [
        Path(f"/proc/{pid}/{name}") for pid in agents_of(bench.daemon) for name in ("cmdline", "environ")
    ]
    files += [path for path in bench.daemon.data_dir.iterdir() if path.is_file()]
    turn.finish()

    assert not any(turn.agent.key.encode() in path.read_bytes() for path in files)
    assert turn.agent.key not in bench.daemon.log


def test_the_key_rests_between_turns_and_dies_with_the_session(bench, node):
    thread = bench.thread(bench.user(allow(node)))
    first = bench.begin(thread)
    first.finish()
    assert error_of(first.agent.post(f"{node}/echo")) == (403, "permission_denied")

    second = bench.begin(thread)
    ok(first.agent.post(f"{node}/echo"))
    second.finish()
    thread.close()
    eventually(lambda: is_dead(first.agent))


@pytest.mark.parametrize("patch", [{"disabled": True}, {"scopes": [allow("agents/**")]}])
def test_the_key_dies_with_any_change_to_the_callers(bench, node, patch):
    user = bench.user(allow(node))
    thread = bench.thread(user)
    turn = bench.begin(thread)
    bench.admin.call("system/sk/update", id=user.key_id, patch=patch)

    assert is_dead(turn.agent)
    bench.admin.call("system/sk/update", id=user.key_id, patch={"disabled": False})
    assert is_dead(turn.agent)
    thread.close()


def test_a_turn_sent_with_another_key_gets_that_keys_tools_and_keeps_the_conversation(bench, node, upstream):
    bench.mount(f"{node}-other", upstream)
    one, other, none = (bench.user(*s, owner=node) for s in ([allow(node)], [allow(f"{node}-other")], []))
    first = bench.begin(bench.thread(one, session_id=node))
    first.finish()
    second = bench.begin(bench.thread(other, session_id=node))

    assert is_dead(first.agent)
    assert {path.partition("/")[0] for path in projected(second.agent)} == {f"{node}-other"}
    second.finish()
    assert len(json.loads(bench.thread(none, session_id=node).say("RECALL")["output"])) == 2
    assert is_dead(second.agent)


def test_a_restart_renews_the_key_and_tools_stay_in_reach_while_it_drains(tmp_path, upstream):
    bench = Bench(tmp_path, agent_tools={"port": free_port()})
    with bench.daemon:
        bench.mount("tools", upstream)
        thread = bench.thread(bench.user(allow("tools")))
        before = bench.begin(thread)
        bench.daemon.process.terminate()
        eventually(lambda: "Waiting up to" in bench.daemon.log)
        ok(before.agent.post("tools/echo"))
        assert before.finish()["success"]

        bench.daemon.restart()
        after = bench.begin(thread)
        ok(after.agent.post("tools/echo"))
        assert is_dead(before.agent)
        after.finish()


def test_a_long_list_gives_way_to_search_and_a_new_tool_needs_no_new_list(bench, upstream, root):
    bench.mount(f"{root}/first", upstream)
    turn = bench.begin(bench.thread(bench.user(allow(f"{root}/**", *ACTIONS))))
    many = [http_tool(f"tool{number}") for number in range(70)]
    bench.admin.mount(f"{root}/many", "http", endpoint=upstream.url, tools=many)
    listed = ok(rpc(turn.agent, "tools/list", query=AUTO))["result"]["tools"]
    call_tool(turn.agent, "tb_call", {"path": f"{root}/many", "tool": "tool69"}, AUTO)

    assert [tool["name"] for tool in listed] == ["tb_call", "tb_help", "tb_list_nodes", "tb_search"]
    assert len(upstream.seen) == 1
    turn.finish()


def test_an_agent_behind_a_proxy_reaches_the_tools_directly(tmp_path):
    bench = Bench(tmp_path, env={"HTTPS_PROXY": "http://127.0.0.1:9", "NO_PROXY": "intranet"})
    with bench.daemon:
        seen = json.loads(bench.thread(bench.admin).send("INSPECT").text)["environment"]

    assert seen["NO_PROXY"] == seen["no_proxy"] == "intranet,127.0.0.1"


def test_a_daemon_on_a_unix_socket_lends_tools_too(tmp_path, upstream):
    bench = Bench(tmp_path)
    with bench.daemon:
        bench.mount("tools", upstream)
        bench.daemon.stop()
        bench.daemon.start(f"unix:{tmp_path / 's'}")
        prompt, gate = bench.hold()
        body = json.dumps({"prompt": prompt}).encode()
        head = f"POST /agents/plain/run HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(tmp_path / "s"))
            connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            ok(bench.agent_given(prompt).post("tools/echo"))
            gate.touch()


@pytest.mark.programs
def test_among_replicas_the_owner_lends_and_a_revocation_anywhere_counts(tmp_path, postgres, redis, upstream):
    bench = Bench(tmp_path)
    with Replicas(tmp_path, postgres, redis, **bench.daemon.settings) as (owner, other):
        admin = Client(other)
        admin.mount("tools", "http", endpoint=upstream.url, tools=[http_tool("echo")])
        user = admin.mint(allow("agents/**"), allow("tools"))
        eventually(lambda: Client(owner, user.key).get("tools/~help").status == 200)
        App(owner, key=user.key).thread("plain", "shared").say("SAY hello")
        turn = bench.begin(App(other, key=user.key).thread("plain", "shared"))

        ok(turn.agent.post("tools/echo"))
        admin.call("system/sk/delete", id=user.key_id)
        eventually(lambda: is_dead(turn.agent))
        turn.gate.touch()


def test_an_unknown_agent_gets_a_process_for_each_session_and_an_idle_one_makes_room(tmp_path, upstream):
    bench = Bench(tmp_path, lead=scripted_agent.settings(tmp_path / "agent", "--mcp", max_processes=2))
    with bench.daemon:
        bench.mount("tools", upstream)
        threads = [bench.thread(bench.user(allow("tools")), "lead") for _ in range(3)]
        pids = [json.loads(thread.send("INSPECT").text)["pid"] for thread in threads]
        resumed = bench.begin(threads[0])

        assert len(set(pids)) == 3
        assert [is_alive(pid) for pid in pids] == [False, False, True]
        ok(resumed.agent.post("tools/echo"))
        resumed.finish()


@pytest.mark.slow
def test_an_agents_calls_use_its_callers_share(bench):
    release, padded = threading.Event(), b"{}" + b" " * (60 << 20)
    with Upstream({"/echo": lambda request: release.wait(100)}) as held, ThreadPoolExecutor(4) as callers:
        bench.mount("held", held)
        user = bench.user(allow("held/**"))
        turn = bench.begin(bench.thread(user))
        for count in range(1, 5):
            callers.submit(user.post, "held/echo", padded)
            eventually(lambda count=count: len(held.seen) == count, 60)
        refused = turn.agent.post("held/echo", padded)
        release.set()
    turn.finish()
    assert (refused.status, "256 MiB" in refused.text) == (429, True)


def test_the_key_and_its_delegates_end_when_the_callers_expires(bench, node):
    thread = bench.thread(user := bench.user(allow(node)), "lead")
    bench.begin(thread).finish()  # So that no launch eats into the key's time.
    soon = datetime.now(UTC) + timedelta(seconds=8)
    bench.admin.call("system/sk/update", id=user.key_id, patch={"expiresAt": soon.isoformat()})
    turn, (prompt, _) = bench.begin(thread), bench.hold()
    turn.agent.call("agents/plain/run", prompt=prompt, waitSeconds=0)
    delegate = bench.agent_given(prompt)

    eventually(lambda: is_dead(turn.agent) and is_dead(delegate), 30)
    turn.gate.touch()
