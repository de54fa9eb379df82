"""The ACP provider against an agent that misbehaves on request."""

import base64
import json
import signal

import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import App
from tests.support.daemon import Daemon
from tests.support.processes import is_alive
from xwbridge.providers.acp import agents


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("acp")


@pytest.fixture(scope="module")
def app(directory):
    providers = {
        "plain": scripted_agent.settings(directory / "plain", pass_env=["WANTED"]),
        "gemini": scripted_agent.settings(directory / "gemini", "--name", "gemini-cli"),
    }
    env = {"WANTED": "yes", "UNWANTED": "no", "GEMINI_API_KEY": "key"}
    with Daemon(directory, env, providers=providers) as daemon:
        yield App(daemon)


@pytest.fixture
def thread(app):
    return app.thread("plain")


def inspect(thread, prompt="INSPECT", **params):
    return json.loads(thread.send(prompt, **params).text)


def send_update(thread, name, **fields):
    return thread.send(f"SEND {json.dumps({'sessionUpdate': name, **fields})}")


def test_f1_a_line_of_five_mib_arrives_whole(thread):
    assert thread.say("HUGE 5")["output"] == "x" * (5 << 20)


def test_f1_bytes_without_end_fail_the_turn_and_name_the_limit(thread):
    assert "64 MiB" in thread.say("FLOOD")["error"]
    assert thread.say("SAY again")["output"] == "again"


def test_f2_output_that_is_not_json_is_logged_and_skipped(app, thread, directory):
    assert thread.say("NOISE")["output"] == "one two"
    assert "Loaded settings." in app.daemon.log
    assert not [frame for frame in scripted_agent.received(directory / "plain") if "error" in frame]


def test_f3_half_a_surrogate_pair_is_replaced(thread):
    assert thread.say("SURROGATE")["output"] == "ok \ufffd"
    assert thread.say("SAY again")["output"] == "again"


def test_f4_closing_the_last_session_ends_all_that_its_agent_started(start_daemon, tmp_path):
    app = App(start_daemon(providers={"plain": scripted_agent.settings(tmp_path)}))
    first, second = app.thread("plain"), app.thread("plain")
    orphan, agent = int(first.say("SPAWN")["output"]), inspect(second)["pid"]
    first.close()
    assert inspect(second)["pid"] == agent
    second.close()
    eventually(lambda: not is_alive(orphan) and not is_alive(agent))
    assert app.catalogue()["plain"]["enabled"]
    greetings = [frame for frame in scripted_agent.received(tmp_path) if frame.get("method") == "initialize"]
    assert len(greetings) == 2


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_f4_nothing_outlives_the_daemon(start_daemon, tmp_path, how):
    daemon = start_daemon(providers={"plain": scripted_agent.settings(tmp_path)})
    orphan = int(App(daemon).thread("plain").say("SPAWN")["output"])
    assert is_alive(orphan)
    daemon.stop(how)
    eventually(lambda: not is_alive(orphan), 20 if how == signal.SIGKILL else 0)


def test_f5_an_agent_that_ignores_cancel_is_replaced_once_other_turns_are_done(app, tmp_path):
    stuck, other = app.thread("gemini"), app.thread("gemini")
    bystander = other.send(f"WAIT {tmp_path / 'go'}")
    bystander.until("delta")
    turn = stuck.send("HANG")
    agent = int(turn.until("delta")["delta"])
    stuck.cancel()
    assert turn.result["status"] == "cancelled"
    assert "HANG" in stuck.say("RECALL")["output"]
    assert is_alive(agent)
    (tmp_path / "go").touch()
    assert bystander.result["output"] == "waiting done"
    eventually(lambda: not is_alive(agent))


def test_f6_a_late_chunk_stays_with_its_turn(thread):
    assert thread.say("TRAIL")["output"] == "head tail"
    assert thread.say("SAY next")["output"] == "next"


def test_f7_cancel_answers_an_open_question_as_cancelled(thread, directory):
    turn = thread.send("ASK make", canApprove=True)
    question = turn.until("approval")
    thread.cancel()
    assert turn.result["status"] == "cancelled"
    late = thread.call("session.approve", approvalId=question["approvalId"], decision="allow")
    assert late == {"accepted": False}
    assert thread.say("SAY next")["output"] == "next"
    answers = [frame["result"] for frame in scripted_agent.received(directory / "plain") if "result" in frame]
    assert answers[-1] == {"outcome": {"outcome": "cancelled"}}


def test_always_is_never_passed_on_to_the_agent(thread):
    turn = thread.send("ASK make", canApprove=True)
    thread.call("session.approve", approvalId=turn.until("approval")["approvalId"], decision="always")
    assert turn.text == "allow"


@pytest.mark.parametrize("path", ["inside.txt, /etc/outside", "~/outside"])
def test_an_edit_that_only_seems_to_be_inside_is_held(thread, path):
    assert thread.say("EDIT inside.txt")["output"] == "allow"
    turn = thread.send(f"EDIT {path}", canApprove=True)
    question = turn.until("approval")
    assert question["diff"].endswith("-old\n+new")
    thread.call("session.approve", approvalId=question["approvalId"], decision="deny")
    assert turn.text == "deny"


def test_a_death_fails_the_turn_with_its_reason_and_the_conversation_goes_on(thread):
    thread.say("SAY first")
    assert "exited with status 3: out of memory" in thread.say("DIE")["error"]
    assert json.loads(thread.say("RECALL")["output"]) == ["SAY first", "DIE"]


def test_a_conversation_that_the_agent_has_lost_gets_the_transcript(thread, directory):
    thread.say("SAY marker")
    thread.say("DIE")
    for session in (directory / "plain").glob("session-*"):
        session.unlink()
    assert "marker" in inspect(thread)["blocks"][0]["text"]


def test_an_agent_gets_its_own_variables_and_no_others(app, thread):
    plain, known = inspect(thread)["environment"], inspect(app.thread("gemini"))["environment"]
    assert (plain["WANTED"], known["GEMINI_API_KEY"]) == ("yes", "key")
    assert not {"UNWANTED", "GEMINI_API_KEY", "BRIDGE_AUTH_TOKEN", "XWBRIDGE_ADMIN_KEY"} & plain.keys()


def test_a_model_or_an_image_that_cannot_be_taken_is_mentioned(thread):
    image = {"name": "a.png", "mimeType": "image/png", "content": base64.b64encode(b"png").decode()}
    turn = thread.send("INSPECT", model="other", thinking="high", inlineAttachments=[image])
    assert [block["type"] for block in json.loads(turn.text)["blocks"]] == ["text"]
    assert "did not take the model other (it offers no choice of model)" in turn.result["output"]
    assert "cannot be shown images" in turn.result["output"]


def test_a_plan_arrives_as_an_update(thread):
    turn = send_update(
        thread, "plan", entries=[{"content": "Read", "status": "in_progress", "priority": "low"}]
    )
    assert turn.of_type("plan")[0]["entries"] == [{"content": "Read", "status": "in_progress"}]


def test_an_update_for_an_unknown_tool_call_is_accepted(thread):
    turn = send_update(thread, "tool_call_update", toolCallId="t", status="failed", kind="switch_mode")
    assert [(call["status"], call["kind"]) for call in turn.of_type("tool_call")] == [("failed", "other")]


def test_geminis_reports_about_itself_are_not_part_of_the_answer(app, thread):
    assert app.thread("gemini").send("SAY [MODE_UPDATE] yolo").text == ""
    assert thread.send("SAY [MODE_UPDATE] yolo").text == "[MODE_UPDATE] yolo"


def test_a_turn_that_stops_early_says_why(app):
    assert "limit of tokens" in app.thread("gemini").say("STOP max_tokens")["output"]
    assert "refused" in app.thread("gemini").say("STOP refusal")["error"]


def test_a_broken_agent_says_why_and_recovers_once_fixed(start_daemon, tmp_path):
    (tmp_path / "logged-out").touch()
    providers = {
        "locked": scripted_agent.settings(tmp_path),
        "newer": scripted_agent.settings(tmp_path, "--protocol", "2"),
        "missing": {"protocol": "acp", "command": [str(tmp_path / "opencode"), "acp"]},
    }
    app = App(start_daemon(providers=providers))
    reasons = {"locked": "log in", "newer": "ACP version 2", "missing": "npm install -g opencode-ai"}
    for provider, reason in reasons.items():
        assert reason in app.thread(provider).say("SAY hello")["error"]
        assert reason in json.dumps(app.catalogue()[provider])
    (tmp_path / "logged-out").unlink()
    app.wait_until_ready("locked")
    assert app.thread("locked").say("SAY hello")["output"] == "hello"


@pytest.mark.parametrize(
    ("provider_id", "command", "name"),
    [
        ("mine", ["/opt/bin/opencode", "acp"], "opencode"),
        ("mine", ["npx", "-y", "@google/gemini-cli@0.72.0", "--acp"], "gemini"),
        ("mine", ["sh", "-c", "cd /srv && exec uvx hermes-agent[acp] acp"], "hermes"),
        ("hermes", ["/opt/start.sh"], "hermes"),
        ("mine", ["env", "HOME=/home/hermes", "other", "--model", "gemini-2.5-pro"], "unknown"),
    ],
)
def test_a_known_agent_is_recognised_however_it_is_launched(provider_id, command, name):
    assert agents.expected(provider_id, command) is agents.named(name)
