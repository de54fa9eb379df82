"""The shipped Caddyfile, in a real Caddy."""

import uuid

import pytest

from tests.support import eventually, free_port, scripted_agent
from tests.support.app import STREAMING, App
from tests.support.caddy import behind_caddy
from tests.support.daemon import ADMIN_KEY, APP_KEY, Daemon

pytestmark = pytest.mark.programs


@pytest.fixture(scope="module")
def front(tmp_path_factory):
    directory = tmp_path_factory.mktemp("daemon")
    providers = {"a": scripted_agent.settings(directory / "a")}
    with (
        Daemon(directory, providers=providers) as daemon,
        behind_caddy(daemon, tmp_path_factory.mktemp("caddy")) as front,
    ):
        yield front


@pytest.mark.parametrize("transport", STREAMING)
def test_text_arrives_while_the_turn_runs(front, tmp_path, transport):
    turn = App(front, transport).thread("a").send(f"WAIT {tmp_path / 'gate'}")
    turn.until("delta", delta="waiting")
    (tmp_path / "gate").touch()
    assert turn.result["output"] == "waiting done"


def test_an_artifacts_link_leads_back_through_caddy(front):
    thread = App(front).thread("a")
    gate = f"{thread.say('SAY first')['remoteWorkingDirectory']}/gate"
    turn = thread.send(f"WAIT {gate}")
    turn.until("delta")
    content = uuid.uuid4().bytes * 100_000
    with open(f"{gate}.bin", "wb") as file:
        file.write(content)
    open(gate, "w").close()
    (link,) = (artifact["downloadUrl"] for artifact in turn.result["artifacts"] if artifact["sizeBytes"])
    assert link.startswith(f"{front.url}/api/")
    assert front.http("GET", link).body == content
    assert front.http("GET", link, headers={"Range": "bytes=5-9"}).body == content[5:10]


@pytest.mark.parametrize("agent", ["codex", "opencode", "gemini", "hermes"])
def test_the_agents_old_paths_are_not_found(front, agent):
    assert front.http("POST", f"/acp-server/{agent}/acp/rpc", {}).status == 404


def test_the_daemon_decides_which_paths_need_a_key(front):
    for path in ("/", "/healthz", "/livez", "/readyz"):
        assert front.http("GET", path, key=None).status == 200
    for path in ("/api/ping", "/~help", "/~tree", "/system/status/~help"):
        assert front.http("GET", path, key=None).status == 401
        assert front.http("GET", path, key=ADMIN_KEY).status == 200


def test_a_failed_request_leaves_no_token_in_the_log(tmp_path):
    (down := Daemon(tmp_path / "daemon")).port = free_port()
    with behind_caddy(down, tmp_path) as front:
        for path in ("/~ref/s3cret", "/~oauth/callback?code=s3cret"):
            assert front.http("GET", path, headers={"X-Upload-Token": "s3cret"}).status == 502
        eventually(lambda: front.log.count('"status":502') == 2)
        assert "s3cret" not in front.log
        assert APP_KEY not in front.log
