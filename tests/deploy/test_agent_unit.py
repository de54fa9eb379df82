"""An agent under its own user: `xwbridge-agent@.service`, dialled by a second real daemon."""

import base64
import hashlib
import json
import signal
import socket
import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.deploy.units import Unit, unprivileged
from tests.support import eventually, scripted_agent
from tests.support.app import App
from tests.support.daemon import ADMIN_KEY, APP_KEY, Daemon
from tests.support.link import Link
from tests.support.real_agents import HERMES, Model

TOKEN = "the-agent-units-token"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The inner daemon runs two agents, and the outer one reaches each in both ways."""
    home = tmp_path_factory.mktemp("inner")
    with ExitStack() as stack:
        model = stack.enter_context(Model(tmp_path_factory.mktemp("model")))
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        link = stack.enter_context(Link(port.getsockname()[1]))
        agents = {"hermes": HERMES.settings(home, model.url), "scripted": scripted_agent.settings(home / "s")}
        env = {"BRIDGE_AUTH_TOKEN": TOKEN}
        inner = Unit(home, "xwbridge-agent@", env, port, "hermes", providers=agents, drain_seconds=0)
        (home / "config.toml").touch()
        inner.wrapper = unprivileged(home)
        stack.enter_context(inner)

        def outer(url):
            adapter = {"protocol": "adapter", "url": url, "token_env": "AGENT_TOKEN"}
            directory, providers = tmp_path_factory.mktemp("outer"), dict.fromkeys(agents, adapter)
            daemon = Daemon(directory, {"AGENT_TOKEN": TOKEN}, providers=providers, drain_seconds=0)
            return stack.enter_context(daemon)

        outers = {
            "ws": outer(f"ws://127.0.0.1:{link.port}/acp"),
            "http": outer(f"http://127.0.0.1:{link.port}/acp/rpc"),
        }
        yield SimpleNamespace(inner=inner, outers=outers, link=link, model=model)


@pytest.fixture(params=["ws", "http"])
def outer(request, pair):
    return pair.outers[request.param]


def ready_thread(daemon, provider):
    App(daemon).wait_until_ready(provider, 120)
    return App(daemon).thread(provider)


@pytest.fixture
def hermes(outer):
    return ready_thread(outer, "hermes")


@pytest.fixture
def scripted(outer):
    return ready_thread(outer, "scripted")


@pytest.fixture
def gate(pair):
    """A file for the scripted agent to wait for."""
    return pair.inner.directory / f"gate-{uuid.uuid4()}"


def times_sent(pair, text):
    return sum(text in json.dumps(frame) for frame in scripted_agent.received(pair.inner.directory / "s"))


def content_of(daemon, artifact):
    if "downloadUrl" in artifact:
        return daemon.http("GET", artifact["downloadUrl"]).body
    content = artifact["content"]
    return base64.b64decode(content) if artifact["encoding"] == "base64" else content.encode()


def test_hermes_streams_and_remembers(hermes):
    turn = hermes.send("STREAM 5 80")
    assert turn.text == "w0 w1 w2 w3 w4 "
    assert turn.result["output"].strip() == turn.text.strip()
    assert "STREAM 5 80" in hermes.say("RECALL")["output"]


def test_attachments_reach_the_model_and_the_agents_workspace(hermes):
    files = [
        {"name": "dot.png", "mimeType": "image/png", "content": PNG},
        {"name": "note.txt", "mimeType": "text/plain", "content": base64.b64encode(b"tangerine").decode()},
    ]
    seen = hermes.say("INSPECT", inlineAttachments=files)
    assert json.loads(seen["output"])["media"] == ["image/png"]
    assert seen["artifacts"] == []
    find = HERMES.run("find . -name note.txt -exec cat {} +")
    assert "tangerine" in hermes.say(find, full_access=True)["output"]


def test_small_and_large_artifacts_arrive_intact(outer, hermes):
    make = "mkdir out; echo 你好 > out/a.txt; head -c 999 /dev/urandom > b; head -c 9000000 /dev/urandom > c"
    result = hermes.say(HERMES.run(f"{make}; touch empty; sha256sum out/a.txt b c empty"), full_access=True)
    files = {artifact["relativePath"]: content_of(outer, artifact) for artifact in result["artifacts"]}
    assert files.keys() == {"out/a.txt", "b", "c", "empty"}
    for name, content in files.items():
        assert f"{hashlib.sha256(content).hexdigest()}  {name}" in result["output"]


@pytest.mark.parametrize(("reply", "files"), [("yes", ["made"]), ("no", [])])
def test_hermes_asks_in_the_chat(hermes, reply, files):
    question = hermes.say(HERMES.ask_to_run("echo x > made"))
    assert question["status"] == "waiting"
    assert "echo x > made" in question["output"]
    result = hermes.say(reply)
    assert result["status"] == "completed"
    assert [artifact["relativePath"] for artifact in result["artifacts"]] == files


@pytest.mark.parametrize(("decision", "note"), [("allow", ""), ("deny", "\n\n> Denied: make install")])
def test_a_client_answers_an_approval(scripted, decision, note):
    turn = scripted.send("ASK make install", canApprove=True)
    question = turn.until("approval", command="make install")
    assert scripted.call("session.approve", approvalId=question["approvalId"], decision=decision)["accepted"]
    assert turn.result["output"] == decision + note


def test_the_preamble_names_the_agents_own_workspace(pair, scripted):
    device = "/Users/someone/thread"
    prompt = f"TaskThread workspace context:\n- currentTaskWorkspace: {device}\n\nUser request:\nINSPECT"
    told = json.loads(scripted.say(prompt, workingDirectory=device)["output"])["blocks"][0]["text"]
    assert f"currentTaskWorkspace: {pair.inner.directory}/data-workspaces/" in told


def test_cancel_reaches_the_agent(pair, scripted, gate):
    before = times_sent(pair, "session/cancel")
    turn = scripted.send(f"WAIT {gate}")
    turn.until("delta")
    scripted.cancel()
    assert turn.result["status"] == "cancelled"
    eventually(lambda: times_sent(pair, "session/cancel") > before)
    assert scripted.say("SAY again")["output"] == "again"


def test_a_turn_outlives_the_link(pair, scripted, gate):
    turn = scripted.send(f"WAIT {gate}")
    turn.until("delta")
    pair.link.drop()
    gate.touch()
    assert (turn.text, turn.result["output"]) == ("waiting done", "waiting done")
    assert times_sent(pair, gate.name) == 1


def test_an_approval_outlives_the_outer_daemon(pair, outer, scripted):
    assert scripted.say("ASK make install")["status"] == "waiting"
    outer.restart(signal.SIGKILL)
    (question,) = eventually(lambda: scripted.call("session.get")["approvals"])
    assert question["command"] == "make install"
    assert scripted.say("yes")["output"] == "allow"


def test_a_cancel_during_an_outage_reaches_the_agent_afterwards(pair, scripted, gate):
    before = times_sent(pair, "session/cancel")
    turn = scripted.send(f"WAIT {gate}")
    turn.until("delta")
    with pair.link.outage():
        scripted.cancel()
        assert turn.result["status"] == "cancelled"
    eventually(lambda: times_sent(pair, "session/cancel") > before)
    assert scripted.say("SAY again")["output"] == "again"


def test_an_approval_outlives_the_link(pair, scripted):
    assert scripted.say("ASK make install")["status"] == "waiting"
    pair.link.drop()
    assert scripted.say("yes")["output"] == "allow"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_turn_outlives_the_outer_daemon(pair, outer, scripted, gate, how):
    scripted.send(f"WAIT {gate}").until("delta")
    outer.restart(how)
    gate.touch()
    turn = scripted.request("session.attach")
    assert (turn.text, turn.result["output"]) == ("waiting done", "waiting done")
    assert times_sent(pair, gate.name) == 1


def test_the_agent_finds_no_key(pair, hermes):
    daemon, data = pair.inner.process.pid, pair.inner.data_dir
    look = f"env; cat {data}/root-key /proc/{daemon}/environ; head -c 1 /proc/{daemon}/mem"
    seen = hermes.say(HERMES.run(look), full_access=True)["output"]
    assert TOKEN not in seen
    assert (data / "root-key").read_text().strip() not in seen
    assert "environ: Permission denied" in seen
    assert "mem' for reading: Permission denied" in seen
    assert not {"app-token", "admin-key"} & {path.name for path in data.iterdir()}
    assert not [path for path in data.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_each_daemon_refuses_the_others_keys(pair, outer):
    assert pair.inner.http("GET", "/api/ping", key=TOKEN).status == 200
    assert outer.http("GET", "/api/ping", key=TOKEN).status == 401
    for key in (APP_KEY, ADMIN_KEY):
        assert pair.inner.http("GET", "/api/ping", key=key).status == 401


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_restarting_the_inner_daemon_interrupts_the_turn_and_keeps_the_thread(pair, scripted, gate, how):
    scripted.say("SAY first")
    turn = scripted.send(f"WAIT {gate}")
    turn.until("delta")
    pair.inner.restart(how)
    assert (turn.result["status"], turn.result["output"]) == ("interrupted", "waiting")
    assert times_sent(pair, gate.name) == 1
    assert "SAY first" in scripted.say("RECALL")["output"]


def test_the_unit_does_not_start_without_a_token(tmp_path):
    unit = Unit(tmp_path, "xwbridge-agent@", {}, instance="hermes")
    assert unit.launch().wait(30) != 0
    assert "BRIDGE_AUTH_TOKEN: set it in /etc/xwbridge/agents/hermes.env" in unit.log
