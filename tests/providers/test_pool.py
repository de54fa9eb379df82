import json

from tests.support import eventually, scripted_agent
from tests.support.app import App
from tests.support.processes import agents_of, is_alive
from xwbridge.providers import known
from xwbridge.providers.pool import MAX_CONVERSATIONS


def start(start_daemon, directory, *options, **settings):
    return App(start_daemon(providers={"agent": scripted_agent.settings(directory, *options, **settings)}))


def pid_of(thread):
    return json.loads(thread.send("INSPECT").text)["pid"]


def test_more_sessions_than_a_process_may_hold_all_finish_within_the_limit(start_daemon, tmp_path):
    app = start(start_daemon, tmp_path, "--name", "gemini-cli", max_processes=1)
    app.wait_until_ready("agent")
    [first] = agents_of(app.daemon)
    turns = [app.thread("agent").send(f"SAY {number}") for number in range(MAX_CONVERSATIONS + 20)]
    assert [turn.result["output"] for turn in turns] == [str(number) for number in range(len(turns))]
    assert not is_alive(first)
    assert len(agents_of(app.daemon)) == 1


def test_an_unknown_agent_spreads_over_its_processes_and_then_shares_them(start_daemon, tmp_path):
    app = start(start_daemon, tmp_path, max_processes=3)
    turns = [app.thread("agent").send(f"WAIT {tmp_path / 'go'}") for _ in range(30)]
    for turn in turns:
        turn.until("delta")
    assert len(agents_of(app.daemon)) == 3
    (tmp_path / "go").touch()
    assert {turn.result["output"] for turn in turns} == {"waiting done"}


def test_a_conversation_leaves_a_full_process_and_never_returns_to_its_stale_copy(start_daemon, tmp_path):
    app = start(start_daemon, tmp_path, "--name", "hermes-agent")
    thread = app.thread("agent")
    first = pid_of(thread)
    others = [app.thread("agent").send(f"WAIT {tmp_path / 'go'}") for _ in range(4)]
    for turn in others:
        turn.until("delta")
    second = pid_of(thread)
    (tmp_path / "go").touch()
    assert {turn.text for turn in others} == {"waiting done"}
    assert first != second == pid_of(thread)


def test_an_idle_process_gives_way_to_a_warm_one_and_its_conversation_is_resumed(start_daemon, tmp_path):
    app = start(start_daemon, tmp_path, idle_seconds=0.2)
    thread = app.thread("agent")
    first = pid_of(thread)
    eventually(lambda: not is_alive(first) and agents_of(app.daemon))
    assert json.loads(thread.say("RECALL")["output"]) == ["INSPECT"]


def test_an_agent_that_cannot_resume_gets_the_transcript(start_daemon, tmp_path):
    thread = start(start_daemon, tmp_path, "--forgetful").thread("agent")
    thread.say("SAY marker")
    thread.say("DIE")
    assert "marker" in json.loads(thread.send("INSPECT").text)["blocks"][0]["text"]


def test_known_agents_are_found_on_the_path_in_order(tmp_path, monkeypatch):
    for name in ("hermes", "codex", "unrelated"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("OPENCLAW_GATEWAY_TOKEN", raising=False)
    found = [(name, settings.command) for name, settings in known.installed().items()]
    assert found == [("codex", ("codex", "app-server")), ("hermes", ("hermes", "acp"))]
    monkeypatch.setenv("OPENCLAW_GATEWAY_TOKEN", "token")
    assert list(known.installed()) == ["codex", "hermes", "openclaw"]


def test_a_program_may_be_named_from_the_home_directory(start_daemon, tmp_path):
    python, *arguments = scripted_agent.settings(tmp_path / "agent")["command"]
    (tmp_path / "python").symlink_to(python)
    providers = {"mine": {"protocol": "acp", "command": ["~/python", *arguments]}}
    daemon = start_daemon(env={"HOME": str(tmp_path)}, providers=providers)
    assert App(daemon).thread("mine").say("SAY hello")["output"] == "hello"
