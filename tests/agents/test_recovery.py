import json
import resource
import signal
import sqlite3
from pathlib import Path

import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import App


@pytest.fixture
def start(start_daemon, tmp_path):
    def start(*options, **settings):
        agent = scripted_agent.settings(tmp_path / "agent", *options)
        return App(start_daemon(providers={"agent": agent}, **settings)).thread("agent")

    return start


def test_f10_a_killed_daemon_ends_the_turn_as_interrupted_and_never_runs_it_again(start, tmp_path):
    thread = start()
    thread.say("SAY earlier")
    turn = thread.send("STREAM 1000 20", clientRequestId="cut")
    turn.until("delta")
    queued = thread.send("SAY queued")
    last_seen = queued.until("status")["seq"]
    thread.app.daemon.restart(signal.SIGKILL)

    again = thread.send("STREAM 1000 20", clientRequestId="cut")
    assert (again.result["status"], again.result["success"]) == ("interrupted", False)
    assert again.result["output"] == again.text
    assert again.text.startswith("w0 ")
    assert again.updates[-1]["seq"] > last_seen
    assert [t["status"] for t in thread.call("session.get")["turns"]] == ["completed", *["interrupted"] * 2]
    assert thread.cancel()["cancelled"] is False
    recalled = thread.send("RECALL")
    assert json.loads(recalled.text)[:2] == ["SAY earlier", "STREAM 1000 20"]
    assert len(json.loads(recalled.text)) == 2


def test_sigterm_lets_a_short_turn_finish_and_interrupts_a_long_one(start):
    short = start(drain_seconds=3)
    long = short.app.thread("agent")
    turns = [short.send("STREAM 10 50"), long.send("STREAM 10000 50")]
    for turn in turns:
        turn.until("delta")
    short.app.daemon.stop()

    assert [turn.result["status"] for turn in turns] == ["completed", "interrupted"]
    short.app.daemon.start()
    assert long.call("session.attach")["output"] == turns[1].text


def test_always_and_the_question_in_the_chat_survive_a_restart(start):
    thread = start()
    thread.say("ASK deploy")
    thread.app.daemon.restart(signal.SIGKILL)
    assert thread.say("always")["output"] == "allow"
    thread.app.daemon.restart(signal.SIGKILL)
    assert thread.say("ASK more")["output"] == "allow"


def test_an_agent_that_cannot_resume_gets_the_transcript_and_the_user_is_told(start):
    thread = start("--forgetful")
    thread.say("SAY the code is 4711")
    thread.app.daemon.restart()
    turn = thread.send("INSPECT")

    assert (
        "User: SAY the code is 4711\n\nAssistant: the code is 4711"
        in json.loads(turn.text)["blocks"][0]["text"]
    )
    assert turn.result["continuedFromTranscript"] is True
    assert turn.result["output"].endswith("so it was given the transcript.")
    assert thread.say("SAY once is enough")["output"] == "once is enough"


def test_switching_provider_carries_only_what_each_has_missed(bridge):
    first = App(bridge).thread("first")
    second = App(bridge).thread("second", first.id)
    first.say("SAY alpha")
    assert second.say("SAY beta")["continuedFromTranscript"] is True
    prompt = json.loads(first.send("INSPECT").text)["blocks"][0]["text"]

    assert ("beta" in prompt, "alpha" in prompt) == (True, False)


def test_a_turn_has_a_time_limit(start):
    result = start(turn_timeout_seconds=2).say("STREAM 1000 100")
    assert (result["success"], result["code"]) == (False, "TIMEOUT")


def test_when_storage_fails_nothing_runs_and_nothing_acknowledged_is_lost(start, tmp_path):
    thread = start()
    thread.say("SAY kept")
    other = thread.app.thread("agent")
    other.say("SAY forgotten")
    pid = thread.app.daemon.process.pid
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    refused = thread.say("SAY never")
    assert other.request("session.close").error["data"]["code"] == "STORAGE_FAILED"
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))

    assert (refused["success"], refused["code"]) == (False, "STORAGE_FAILED")
    assert json.loads(thread.say("RECALL")["output"]) == ["SAY kept"]
    assert thread.call("session.get")["turns"][0]["output"] == "kept"
    assert other.say("RECALL")["output"] == "[]"


def test_a_crash_leaves_no_members_copy_behind(start):
    thread = start()
    routing = {"orchestrationMode": "parallel", "participants": ["agent"]}
    thread.send("STREAM 1000 20", multiAgent=True, routing=routing).until("delta")
    [copy] = thread.app.daemon.directory.glob("data-workspaces/*-member1")
    thread.app.daemon.restart(signal.SIGKILL)

    assert thread.call("session.attach")["status"] == "interrupted"
    eventually(lambda: not copy.exists())


def test_retention_removes_idle_sessions_and_spares_busy_ones_and_projects(start, tmp_path):
    idle = start(retention_days=1 / 86400, workspace_roots=[tmp_path / "projects"])
    busy, in_project = idle.app.thread("agent"), idle.app.thread("agent")
    running = busy.send("STREAM 10000 50")
    running.until("delta")
    in_project.say("hello", workingDirectory=str(tmp_path / "projects/site"))
    workspace = Path(idle.say("hello")["remoteWorkingDirectory"])

    def sessions_with_rows():
        with sqlite3.connect(idle.app.daemon.data_dir / "xwbridge.db") as database:
            return database.execute("SELECT count(DISTINCT session) FROM updates").fetchone()[0]

    eventually(lambda: sessions_with_rows() == 1)
    assert [item["sessionId"] for item in idle.app.call("session.list")["items"]] == [busy.id]
    assert (workspace.exists(), (tmp_path / "projects/site").exists()) == (False, True)
    busy.cancel()
