"""An agent under a user of its own, which is to say behind a second xwbridge."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import App
from tests.support.daemon import APP_KEY, Daemon
from tests.support.htbp import Client, allow, ok
from tests.support.real_agents import HERMES, Model, tool
from tests.toolbox.conftest import TOOLS, Bench


@pytest.fixture(scope="module")
def inner(tmp_path_factory):
    directory = tmp_path_factory.mktemp("relayed")
    agent = scripted_agent.settings(directory / "agent", "--name", "hermes-agent", max_processes=1)
    with Daemon(directory / "inner", providers={"hermes": agent}) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def bench(inner):
    url = f"ws://127.0.0.1:{inner.port}/acp"
    adapter = {"protocol": "adapter", "command": [], "url": url, "token_env": "INNER"}
    bench = Bench(inner.directory.parent, lead=adapter, env={"INNER": APP_KEY})
    with bench.daemon:
        yield bench


def test_it_gets_the_outer_bridges_tools_with_one_key_for_the_session(bench, inner, node):
    thread = bench.thread(bench.user(allow(node)), "lead")
    first = bench.begin(thread)
    first.finish()
    second = bench.begin(thread, canApprove=True)
    with ThreadPoolExecutor() as pool:
        held = pool.submit(first.agent.post, f"{node}/wipe")
        approval = second.exchange.until("approval")
        thread.call("session.approve", approvalId=approval["approvalId"], decision="allow")
        ok(held.result())
    second.finish()
    thread.close()

    eventually(lambda: first.agent.get("~help").status == 401)
    stored = b"".join(path.read_bytes() for path in inner.data_dir.glob("xwbridge.db*"))
    assert first.agent.key.encode() not in stored + inner.log.encode()


def test_its_full_pool_refuses_a_delegated_task(bench):
    user = bench.user()
    turns = [bench.begin(bench.thread(user, "lead")) for _ in range(4)]

    assert "is busy" in turns[0].agent.call("agents/lead/run", prompt="hi")["error"]
    assert all(turn.finish()["success"] for turn in turns)


@pytest.mark.parametrize(
    "server",
    [
        {"url": "http://127.0.0.1:1/${OPENAI_API_KEY}", "key": "k"},
        {"url": "http://127.0.0.1:1/", "key": "$OPENAI_API_KEY"},
        {"url": "file:///tools", "key": "k"},
    ],
)
def test_a_server_is_a_plain_url_and_key(inner, server):
    assert App(inner).thread("hermes").send("hi", toolServer=server).error["code"] == -32602


@pytest.mark.slow
def test_real_hermes_calls_the_outer_bridges_tool(start_daemon, tmp_path, upstream):
    with Model(tmp_path) as model:
        inner = start_daemon(providers={"hermes": HERMES.settings(tmp_path, model.url)})
        adapter = {"protocol": "adapter", "url": f"ws://127.0.0.1:{inner.port}/acp", "token_env": "INNER"}
        outer = start_daemon(env={"INNER": APP_KEY}, providers={"hermes": adapter})
        Client(outer).mount("mail", "http", endpoint=upstream.url, tools=TOOLS)

        assert "/echo" in Client(outer).call("agents/hermes/run", prompt=tool("mail__echo"))["output"]
        assert len(upstream.seen) == 1


def test_a_delegated_task_there_does_not_outlive_a_crash_here(inner, tmp_path):
    far = {"protocol": "adapter", "url": f"ws://127.0.0.1:{inner.port}/acp", "token_env": "INNER"}
    bench = Bench(tmp_path, env={"INNER": APP_KEY})
    bench.daemon.settings["providers"]["far"] = far

    def running():
        return [item for item in App(inner).call("session.list")["items"] if item["status"] == "running"]

    with bench.daemon:
        turn = bench.begin(bench.thread(bench.user(), "lead"))
        turn.agent.call("agents/far/run", prompt=bench.hold()[0], waitSeconds=0)
        eventually(running)
        bench.daemon.restart(signal.SIGKILL)

        eventually(lambda: not running(), 30)
