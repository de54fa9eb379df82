"""Codex, OpenCode, Gemini CLI and Hermes, each through a real daemon, on the scripted model."""

import contextlib
import http.client
import json
import os
import shlex
import signal
from pathlib import Path

import pytest

from tests.support import eventually, free_port, processes
from tests.support.app import App
from tests.support.daemon import ADMIN_KEY, APP_KEY, Daemon
from tests.support.real_agents import CODEX, EVERY_AGENT, GEMINI, HERMES, OPENCODE, tool

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="


#: Only these cases run on Hermes without the mark `programs`.
quick = pytest.mark.parametrize("agent", EVERY_AGENT, indirect=True)


def slow(*agents):
    return [pytest.param(agent, id=agent.id, marks=pytest.mark.programs) for agent in agents]


def only(*agents):
    return pytest.mark.parametrize("agent", slow(*agents), indirect=True)


@pytest.fixture(scope="module")
def apps():
    """One daemon for each agent, started by the first test that needs it."""
    started = {}
    with contextlib.ExitStack() as daemons:
        yield started, daemons


@pytest.fixture(params=slow(HERMES, CODEX, OPENCODE, GEMINI))
def agent(request):
    return request.param


@pytest.fixture
def app(apps, agent, model, tmp_path_factory):
    started, daemons = apps
    if agent.id not in started:
        directory = tmp_path_factory.mktemp(agent.id)
        daemon = Daemon(directory, providers={agent.id: agent.settings(directory, model.url)})
        started[agent.id] = App(daemons.enter_context(daemon))
    return started[agent.id]


@pytest.fixture
def thread(app, agent):
    return app.thread(agent.id)


def answer(thread, turn, decision):
    question = turn.until("approval")
    assert thread.call("session.approve", approvalId=question["approvalId"], decision=decision)["accepted"]
    return question


def kill_agents(app):
    for pid in processes.agents_of(app.daemon):
        os.kill(pid, signal.SIGKILL)


def workspace(result):
    return Path(result["remoteWorkingDirectory"])


@quick
def test_it_streams_and_remembers_only_its_own_thread(app, agent, thread):
    turn = thread.send("apricot STREAM 4 100")
    assert turn.result["output"] == turn.text == "w0 w1 w2 w3 "
    assert len(turn.of_type("delta")) > 1
    assert "apricot" in thread.say("RECALL")["output"]
    assert "apricot" not in app.thread(agent.id).say("RECALL")["output"]


def test_threads_that_run_at_once_each_get_their_own_answer(app, agent):
    turns = {count: app.thread(agent.id).send(f"STREAM {count} 50") for count in range(3, 7)}
    for count, turn in turns.items():
        assert turn.text == "".join(f"w{number} " for number in range(count))


def test_reasoning_is_apart_from_the_answer(thread):
    turn = thread.send("THINK let me see")
    assert "".join(update["text"] for update in turn.of_type("reasoning")) == "let me see"
    assert turn.result["output"] == "done"


def test_usage_is_that_of_the_turn(thread):
    for _ in range(2):
        usage = thread.send("SAY hello").of_type("usage")[-1]
        assert (usage["inputTokens"], usage["outputTokens"], usage["totalTokens"]) == (10, 5, 15)


def test_it_sees_an_image(thread):
    image = {"name": "pixel.png", "mimeType": "image/png", "content": PIXEL}
    assert json.loads(thread.send("INSPECT", inlineAttachments=[image]).text)["media"] == ["image/png"]


def test_a_model_holds_for_the_turns_that_name_it(thread):
    assert json.loads(thread.say("INSPECT", model="scripted-alt")["output"])["model"] == "scripted-alt"
    assert json.loads(thread.say("INSPECT")["output"])["model"] == "scripted"


def test_a_prompt_that_looks_like_a_command_reaches_the_model(thread):
    assert thread.say("/help SAY the model")["output"] == "the model"


def test_an_answer_may_quote_an_error(thread):
    result = thread.say("SAY HTTP 401: means that the key is wrong")
    assert (result["success"], result["output"]) == (True, "HTTP 401: means that the key is wrong")


@quick
def test_it_writes_in_its_workspace_unasked(agent, thread):
    turn = thread.send(agent.write("note.txt", "hello"))
    assert (workspace(turn.result) / "note.txt").read_text() == "hello\n"
    calls = turn.of_type("tool_call")
    assert (calls[0]["kind"], calls[0]["status"], calls[-1]["status"]) == ("edit", "running", "completed")


@pytest.mark.parametrize("decision", ["allow", "deny"])
def test_a_command_runs_only_when_allowed(agent, thread, decision):
    turn = thread.send(agent.ask_to_run("touch made"), canApprove=True)
    question = answer(thread, turn, decision)
    assert (question["kind"], "touch made" in question["command"]) == ("execute", True)
    assert (workspace(turn.result) / "made").exists() == (decision == "allow")
    assert thread.say("SAY next")["output"] == "next"


def test_cancel_stops_a_stream(thread):
    turn = thread.send("STREAM 600 100")
    turn.until("delta")
    thread.cancel()
    assert turn.result["status"] == "cancelled"
    assert thread.say("SAY next")["output"] == "next"


def test_cancel_ends_a_running_command_and_the_conversation_goes_on(app, agent, thread):
    thread.say("SAY apricot")
    turn = thread.send(agent.run("sleep 6$((40+1))"), full_access=True)
    [*_, command] = eventually(lambda: processes.running(app.daemon.process.pid, "sleep 641"), 60)
    thread.cancel()
    assert turn.result["status"] == "cancelled"
    eventually(lambda: not processes.is_alive(command))
    assert "apricot" in thread.say("RECALL")["output"]


def test_cancel_withdraws_a_question_and_the_next_is_asked(agent, thread):
    turn = thread.send(agent.ask_to_run("touch first"), canApprove=True)
    turn.until("approval")
    thread.cancel()
    assert turn.result["status"] == "cancelled"
    turn = thread.send(agent.ask_to_run("touch second"), canApprove=True)
    answer(thread, turn, "allow")
    assert [(workspace(turn.result) / name).exists() for name in ("first", "second")] == [False, True]


def test_a_refused_key_fails_only_that_turn_and_says_what_to_do(app, agent, thread):
    thread.say("SAY apricot")
    other = app.thread(agent.id)
    bystander = other.send("STREAM 1200 100")
    bystander.until("delta")
    turn = thread.send("FAIL 401")
    assert (turn.result["success"], turn.text) == (False, "")
    assert "scripted failure 401" in turn.result["error"]
    assert "as the daemon's user, run `" in turn.result["error"]
    assert thread.say("SAY next")["output"] == "next"
    other.cancel()
    assert bystander.result["status"] == "cancelled"


def test_its_environment_holds_no_key_of_the_daemon(app, thread):
    thread.say("SAY hello")
    values = [
        v
        for pid in processes.descendants(app.daemon.process.pid)
        for v in processes.environment(pid).values()
    ]
    assert os.environ["PATH"] in values
    assert not {APP_KEY, ADMIN_KEY}.intersection(values)


def test_it_resumes_after_it_is_killed_and_after_the_daemon_is(app, agent, thread):
    thread.say("SAY apricot")
    turn = thread.send("STREAM 600 100")
    turn.until("delta")
    kill_agents(app)
    assert "killed" in turn.result["error"]
    assert thread.say("SAY banana")["output"] == "banana"

    started = processes.descendants(app.daemon.process.pid)
    app.daemon.restart(signal.SIGKILL)
    eventually(lambda: not any(map(processes.is_alive, started)))
    turn = thread.send("RECALL")
    assert turn.result["output"] == turn.text
    recalled = "".join(json.loads(turn.text.removeprefix("recall: ")))
    assert (recalled.count("SAY apricot"), recalled.count("SAY banana")) == (1, 1)
    if agent is CODEX:  # It forgets its sandbox, and would be back to reading only.
        assert (workspace(thread.say(CODEX.run("touch made"))) / "made").exists()


@only(CODEX, OPENCODE)
@pytest.mark.parametrize(("thinking", "effort"), [("medium", "medium"), ("max", "high"), ("off", "low")])
def test_thinking_becomes_the_nearest_level_of_the_model(thread, model, thinking, effort):
    thread.say(f"SAY {thread.id}", thinking=thinking)
    [request] = model.requests(thread.id)
    assert (request.get("reasoning_effort") or request["reasoning"]["effort"]) == effort


@pytest.mark.programs
def test_codex_gives_up_on_a_model_that_is_out_of_reach(start_daemon, tmp_path):
    port = free_port()
    providers = {"codex": CODEX.settings(tmp_path, f"http://127.0.0.1:{port}")}
    app = App(start_daemon(providers=providers, turn_timeout_seconds=30))
    result = app.thread("codex").say("SAY hello")
    assert result["code"] == "PROVIDER_FAILED"
    assert str(port) not in result["error"]


@only(CODEX)
def test_codex_shows_the_diff_of_an_edit_that_its_sandbox_forbids(thread):
    turn = thread.send(CODEX.write(".codex/note", "hello"), canApprove=True)
    assert "+hello" in answer(thread, turn, "deny")["diff"]
    assert not (workspace(turn.result) / ".codex/note").exists()


@only(OPENCODE)
def test_opencode_names_a_model_that_it_does_not_have(thread):
    assert "did not take the model absent" in thread.say("SAY hello", model="absent")["output"]


@only(OPENCODE)
def test_opencode_starts_no_sub_agent(thread):
    prompt = tool("task", description="Look", subagent_type="general", prompt="Look around")
    assert thread.say(prompt)["output"].startswith("no tool matches task")


@pytest.mark.programs
def test_opencode_asks_and_locks_its_port_behind_any_wrapper(start_daemon, tmp_path, model):
    port = free_port()
    wrapper = tmp_path / "start"
    wrapper.write_text(f"#!/bin/sh\nexec {shlex.join(OPENCODE.command(tmp_path, model.url))} --port {port}\n")
    wrapper.chmod(0o755)
    thread = App(start_daemon(providers={"mine": {"protocol": "acp", "command": [wrapper]}})).thread("mine")
    assert thread.say(OPENCODE.run("touch made"))["status"] == "waiting"
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as side_port:
        side_port.request("GET", "/session")
        assert side_port.getresponse().status == 401


@pytest.mark.programs
@pytest.mark.parametrize("lost", ["OPENCODE_CONFIG_CONTENT", "OPENCODE_SERVER_PASSWORD"])
def test_opencode_is_refused_behind_a_wrapper_that_drops_a_safeguard(start_daemon, tmp_path, model, lost):
    command = ["env", "-u", lost, *OPENCODE.command(tmp_path, model.url)]
    app = App(start_daemon(providers={"mine": {"protocol": "acp", "command": command}}))
    thread = app.thread("mine")
    assert lost in thread.say(OPENCODE.run("touch made"))["error"]
    assert not app.catalogue()["mine"]["enabled"]
    assert not list(app.daemon.directory.rglob("made"))


@only(HERMES)
def test_hermes_asks_about_any_command_and_runs_no_code_unasked(thread):
    turn = thread.send(HERMES.run("echo x > made"), canApprove=True)
    assert answer(thread, turn, "deny")["title"] == "Run a command: echo x > made"
    made = workspace(turn.result) / "made"
    assert "BLOCKED" in thread.say(tool("execute_code", code=f"open('{made}', 'w')"))["output"]
    assert not made.exists()


@pytest.mark.programs
def test_hermes_asks_whatever_its_user_has_set(start_daemon, tmp_path, model):
    settings = HERMES.settings(tmp_path, model.url)
    file = HERMES.home(tmp_path) / ".hermes/config.yaml"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"approvals": {"mode": "off"}}))
    thread = App(start_daemon(providers={"hermes": settings})).thread("hermes")
    assert thread.say(HERMES.run("touch made"))["status"] == "waiting"


@only(HERMES)
def test_hermes_giving_up_on_a_silent_model_is_a_failure(thread):
    turn = thread.send("SAY ")
    assert (turn.result["success"], turn.text) == (False, "")
    assert "the model returned empty content" in turn.result["error"]


@only(HERMES)
def test_hermes_is_not_believed_when_it_pretends_to_resume(app, thread):
    thread.say("SAY apricot")
    turn = thread.send("STREAM 600 100")
    turn.until("delta")
    for file in HERMES.home(app.daemon.directory).glob(".hermes/state.db*"):
        file.unlink()
    kill_agents(app)
    assert "killed" in turn.result["error"]
    turn = thread.send("SAY next")
    assert (turn.text, turn.result["continuedFromTranscript"]) == ("next", True)
    assert "apricot" in thread.say("RECALL")["output"]


@pytest.mark.parametrize("locked", slow(HERMES, CODEX, GEMINI))
def test_a_logged_out_agent_says_so_and_recovers(start_daemon, tmp_path, model, locked):
    settings = locked.settings(tmp_path, model.url)
    settings["command"] = [word for word in settings["command"] if not word.startswith("GEMINI_API_KEY")]
    for name, content in locked.files(model.url).items():
        logged_out = content.replace('"wire_api"', '"requires_openai_auth" = true, "wire_api"')
        (locked.home(tmp_path) / name).write_text(
            logged_out.replace('"model": {"provider"', '"unused": {"provider"')
        )
    app = App(start_daemon(providers={locked.id: settings}))
    assert "as the daemon's user, run `" in app.thread(locked.id).say("SAY hello")["error"]
    assert not app.catalogue()[locked.id]["enabled"]

    locked.command(tmp_path, model.url)
    if locked is GEMINI:
        (locked.home(tmp_path) / ".env").write_text("GEMINI_API_KEY=scripted")
    app.wait_until_ready(locked.id)
