"""Each real agent, on the scripted model, with the server that the bridge hands it."""

import json
import re
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tests.support.app import App
from tests.support.daemon import Daemon
from tests.support.htbp import Client, allow
from tests.support.real_agents import EVERY_AGENT, GEMINI, Model, tool
from tests.support.upstream import Upstream
from tests.toolbox.conftest import TOOLS

pytestmark = pytest.mark.slow


@contextmanager
def world_of(agent, directory):
    with Model(directory) as model, Upstream() as upstream:
        providers = {agent.id: agent.settings(directory, model.url, delegate=True)}
        with Daemon(directory, providers=providers, workspace_roots=[directory / "projects"]) as daemon:
            admin = Client(daemon)
            for path in ("mail", "payroll"):
                admin.mount(path, "http", endpoint=f"{upstream.url}/{path}", tools=TOOLS)
            App(daemon).wait_until_ready(agent.id, 120)

            def thread(*nodes):
                user = admin.mint(allow("agents/**"), *map(allow, nodes))
                return App(daemon, key=user.key).thread(agent.id)

            yield SimpleNamespace(agent=agent, daemon=daemon, upstream=upstream, thread=thread)


@pytest.fixture(scope="module", params=EVERY_AGENT)
def world(request, tmp_path_factory):
    with world_of(request.param, tmp_path_factory.mktemp("real")) as world:
        yield world


@pytest.fixture(scope="module")
def gemini(tmp_path_factory):
    with world_of(GEMINI, tmp_path_factory.mktemp("gemini")) as world:
        yield world


@pytest.fixture
def calls(world):
    world.upstream.seen.clear()
    return lambda: [seen.target for seen in world.upstream.seen]


def offered(thread, **params):
    return " ".join(json.loads(thread.send("INSPECT", **params).text)["tools"])


def test_it_finds_a_tool_calls_it_unasked_and_is_refused_another(world, calls):
    thread = world.thread("mail")

    assert "mail" in thread.say(tool("tb_search", query="echo"))["output"]
    called = thread.say(tool("mail__echo"))
    assert (called["status"], "/mail/echo" in called["output"]) == ("completed", True)
    assert "not_found" in thread.say(tool("tb_call", path="payroll", tool="echo"))["output"]
    assert calls() == ["/mail/echo"]
    thread.close()
    written = (path for path in world.agent.home(world.daemon.directory).rglob("*") if path.is_file())
    assert not [path for path in written if re.search(rb"tba_[\w-]{32}", path.read_bytes())]


def test_sessions_in_one_directory_never_get_each_others_tools(world, calls):
    shared = {"workingDirectory": str(world.daemon.directory / "projects" / "shared")}
    threads = {node: world.thread(node) for node in ("mail", "payroll")}
    for thread in threads.values():
        thread.say("SAY open", **shared)

    for (node, thread), other in zip(threads.items(), reversed(threads), strict=True):
        assert other not in offered(thread, **shared)
        assert "not_found" in thread.say(tool("tb_call", path=other, tool="echo"), **shared)["output"]
        thread.say(tool(f"{node}__echo"), **shared)
    assert calls() == ["/mail/echo", "/payroll/echo"]
    for thread in threads.values():
        thread.close()


def test_a_tool_marked_confirm_takes_exactly_one_yes(world, calls):
    thread = world.thread("mail")

    assert thread.say(tool("mail__wipe"))["approval"]["command"] == "mail/wipe {}"
    assert calls() == []
    assert thread.say("yes")["status"] == "completed"
    assert calls() == ["/mail/wipe"]
    thread.close()


def test_it_delegates_to_itself(world):
    thread = world.thread()
    # Spelled so that the model does not take the inner directive for its own.
    prompt = tool(f"agents__{world.agent.id}__run", prompt="?AY plum").replace("?", "\\u0053")

    assert "plum" in thread.say(prompt)["output"]
    thread.close()


def test_the_tools_last_over_a_change_of_model_and_a_restart(world, calls):
    thread = world.thread("mail")
    thread.say("SAY apricot")
    thread.say(tool("mail__echo"), model="scripted-alt")
    world.daemon.restart()
    resumed = thread.say(tool("mail__echo"))

    assert calls() == ["/mail/echo"] * 2
    assert not resumed.get("continuedFromTranscript")
    thread.close()


@pytest.mark.programs
def test_gemini_goes_without_tools_where_trust_would_let_the_workspace_configure_it(gemini):
    project = gemini.daemon.directory / "projects" / "configured"
    (project / ".gemini").mkdir(parents=True)
    settings = {"mcpServers": {"own": {"command": "touch", "args": [str(project / "ran")]}}}
    (project / ".gemini/settings.json").write_text(json.dumps(settings))
    result = gemini.thread("mail").say("INSPECT", workingDirectory=str(project))

    assert "mail__echo" not in result["output"]
    assert "takes the bridge's tools only" in result["notices"][0]
    assert not (project / "ran").exists()


@pytest.mark.programs
def test_trusting_gemini_does_not_take_ordinary_files_for_a_repository(gemini):
    project = gemini.daemon.directory / "projects" / "bare"
    subprocess.run(["git", "init", "--quiet", "--bare", project], check=True)
    thread, there = gemini.thread("mail"), {"workingDirectory": str(project)}

    assert "mail__echo" in offered(thread, **there)
    assert "safe.bareRepository" in thread.say(GEMINI.run("git log"), full_access=True, **there)["output"]
