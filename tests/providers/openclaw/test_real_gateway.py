"""Tasks and the control plane, through the daemon, on both releases of the real gateway."""

import base64
import json
import signal
import socket
import uuid
from pathlib import Path

import pytest

from tests.support import eventually
from tests.support.app import App
from tests.support.daemon import ADMIN_KEY, Daemon
from tests.support.openclaw import CURRENT, OLDER, RELEASES, TOKEN, Cable, Gateway, provider_at
from tests.support.real_agents import tool

pytestmark = [pytest.mark.programs, pytest.mark.timeout(400)]

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="


def words(count):
    return " ".join(f"w{number}" for number in range(count))


def session_key(first_turn):
    return f"agent:main:xwbridge-task-{first_turn['turnId']}"


@pytest.fixture(scope="module", params=RELEASES)
def gateway(request, tmp_path_factory, model):
    with Gateway(tmp_path_factory.mktemp("gateway"), model.url, request.param) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def cable(gateway):
    with Cable(gateway.port) as cable:
        yield cable


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, gateway, cable):
    settings = {"providers": {"openclaw": provider_at(cable.port)}, "drain_seconds": 0}
    with Daemon(tmp_path_factory.mktemp("daemon"), env=gateway.env, **settings) as daemon:
        yield daemon


@pytest.fixture
def app(daemon):
    App(daemon).wait_until_ready("openclaw")
    return App(daemon)


@pytest.fixture(scope="module")
def listings(gateway):
    """The older release answers nothing else during its first listing, for minutes on a busy machine."""
    gateway.call("models.list")


@pytest.fixture
def thread(app):
    return app.thread("openclaw")


@pytest.fixture
def mark():
    """Finds a test's own requests to the model."""
    return uuid.uuid4().hex


def control(app, method, **params):
    assert app.call("xworkmate.gateway.connect", runtimeId="r")["ok"]
    return app.call(
        "xworkmate.gateway.request", runtimeId="r", method=method, params=params, timeoutMs=90_000
    )


def test_a_turn_streams_and_counts_its_tokens(daemon, app):
    turn = App(daemon, path="/gateway/openclaw").thread().send("STREAM 6 200", thinking="max")
    assert turn.result["output"] == turn.text == words(6)
    assert len(turn.of_type("delta")) > 1
    assert turn.result["usage"]["outputTokens"] == 5
    assert turn.result["resolvedModel"] == "scripted"


def test_a_thread_remembers(gateway, thread, model, mark):
    thread.say("SAY the word is quince")
    result = thread.say(f"{mark}\nSAY fine")
    assert "quince" in json.dumps(model.requests(mark))
    assert result.get("continuedFromTranscript", False) == (gateway.release == OLDER)


def test_a_session_that_the_gateway_lost_goes_on_from_the_transcript(gateway, thread, model, mark):
    assert gateway.call("sessions.delete", key=session_key(thread.say("SAY the word is medlar")))["deleted"]
    assert thread.say(f"{mark}\nSAY fine")["continuedFromTranscript"]
    assert "medlar" in json.dumps(model.requests(mark))


# Choosing a model stalls the older release for longer than a busy machine can be relied on to allow.
@pytest.mark.parametrize("gateway", [CURRENT], indirect=True)
def test_model_and_thinking_reach_the_model(gateway, thread, model, mark):
    turn = thread.send(f"{mark}\nTHINK pondering", model="scripted-alt", thinking="max")
    assert turn.result["resolvedModel"] == model.requests(mark)[0]["model"] == "scripted-alt"
    assert model.requests(mark)[0]["reasoning_effort"] == "high"
    assert [update["text"] for update in turn.of_type("reasoning")] == ["pondering"]
    result = thread.say("SAY hi", model="absent")
    assert result["resolvedModel"] == "scripted"
    assert "no model 'absent'" in result["output"]


def test_an_agent_is_chosen_by_its_id(gateway, app):
    result = app.thread("openclaw").say("SAY hi", agentId="Second")
    assert Path(result["remoteWorkingDirectory"]).is_relative_to(gateway.directory / "second")
    assert "it has main, second" in app.thread("openclaw").say("SAY hi", agentId="third")["error"]


def test_a_model_error_fails_the_turn(thread):
    result = thread.say("FAIL 400")
    assert result["status"] == "failed"
    assert thread.say("SAY again")["output"].startswith("again")


def test_an_image_reaches_the_model(thread):
    image = {"name": "dot.png", "mimeType": "image/png", "content": PIXEL}
    assert "image/png" in thread.say("INSPECT", inlineAttachments=[image])["output"]


def test_a_file_reaches_a_gateway_on_another_host(gateway, start_daemon, model, mark):
    # A workspace counts as being on this host only behind a loopback address or `localhost`.
    elsewhere = {**gateway.provider, "url": f"ws://127.1:{gateway.port}", "allow_http": True}
    app = App(start_daemon(env=gateway.env, providers={"openclaw": elsewhere}))
    app.wait_until_ready("openclaw")
    note = {"name": "note.txt", "mimeType": "text/plain", "content": base64.b64encode(mark.encode()).decode()}
    result = app.thread("openclaw").say("SAY read", inlineAttachments=[note])
    assert result["success"]
    assert not Path(result["remoteWorkingDirectory"]).is_relative_to(gateway.workspace)
    assert any(path.read_text() == mark for path in gateway.directory.glob("home/.openclaw/media/**/*.txt"))


def test_a_written_file_is_a_tool_call_and_an_artifact(gateway, thread, model):
    directory = Path(thread.say("SAY hi")["remoteWorkingDirectory"])
    assert directory.is_relative_to(gateway.workspace)
    assert model.requests(f"Work in {directory}")
    path = "out.txt" if gateway.release == CURRENT else directory / "out.txt"
    turn = thread.send(tool("write", path=path, content="made"))
    assert [(each["relativePath"], each["content"]) for each in turn.result["artifacts"]] == [
        ("out.txt", "made")
    ]
    calls = [(call["status"], call["kind"]) for call in turn.of_type("tool_call")]
    assert calls == [("running", "edit"), ("completed", "edit")]


@pytest.mark.parametrize(("reply", "runs"), [("yes", True), ("no", False)])
def test_a_command_waits_for_approval(thread, tmp_path, reply, runs):
    file = tmp_path / "touched"
    asked = thread.say(tool("exec", command=f"touch {file}"))
    assert asked["status"] == "waiting"
    assert asked["approval"]["command"] == f"touch {file}"
    assert not file.exists()
    assert thread.say(reply)["status"] == "completed"
    assert file.exists() == runs


@pytest.mark.parametrize("gateway", [OLDER], indirect=True)
def test_an_agent_that_would_not_ask_gets_no_task(thread, model, mark):
    assert "tools.exec" in thread.say(f"SAY {mark}", agentId="wild")["error"]
    assert not model.requests(mark)


def test_a_question_is_asked_again_after_a_restart_of_the_daemon(daemon, thread, tmp_path):
    file = tmp_path / "touched"
    assert thread.say(tool("exec", command=f"touch {file}"))["status"] == "waiting"
    daemon.restart()
    eventually(lambda: thread.call("session.get")["approvals"])
    assert thread.say("yes")["status"] == "completed"
    assert file.exists()


def test_cancel_stops_the_run(thread):
    turn = thread.send("STREAM 2000 200")
    turn.until("delta")
    thread.cancel()
    assert turn.result["status"] == "cancelled"
    assert thread.say("SAY next")["output"].startswith("next")


def test_a_turn_survives_a_reconnect(cable, thread, model, mark):
    turn = thread.send(f"{mark}\nSTREAM 20 150")
    turn.until("delta")
    cable.cut()
    assert turn.result["output"] == turn.text == words(20)
    assert len(model.requests(mark)) == 1


def test_a_turn_that_ended_while_we_were_away_has_its_whole_result(gateway, cable, thread):
    # The first is more than the history holds of one message.
    count, pause = (22_000, 0) if gateway.release == CURRENT else (1500, 2)
    turn = thread.send(f"STREAM {count} {pause}")
    key = session_key(turn.until("delta"))
    cable.cut(for_now=True)
    try:
        eventually(lambda: gateway.call("sessions.describe", key=key)["session"].get("status") == "done", 90)
    finally:
        cable.plugged = True
    assert turn.result["output"] == turn.text == words(count)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_turn_survives_a_restart_of_the_daemon(daemon, thread, model, mark, how):
    turn = thread.send(f"{mark}\nSTREAM 30 150")
    turn.until("delta")
    daemon.restart(how)
    turn.close()
    attached = thread.request("session.attach")
    assert attached.result["output"] == attached.text == words(30)
    assert len(model.requests(mark)) == 1


def test_the_control_plane_answers_without_naming_the_host(listings, gateway, cable, app, thread):
    thread.say("SAY private")
    filled = {"agents.list": "agents", "models.list": "models", "skills.status": "skills", "health": "ok"}
    others = "status", "sessions.list", "cron.list", "channels.status", "system-presence"
    if gateway.release == OLDER:
        del filled["models.list"]  # It would stall again.
    for method in *filled, *others:
        result = control(app, method)
        assert result["ok"], result
        assert method not in filled or result["payload"][filled[method]]
        for private in (
            str(gateway.directory),
            f'"{socket.gethostname()}"',
            "127.0.0.1",
            TOKEN,
            "xwbridge-task",
        ):
            assert private not in json.dumps(result)
    assert control(App(app.daemon, key=ADMIN_KEY), "device.pair.list")["payload"].keys() == {
        "pending",
        "paired",
    }


def test_a_chat_on_the_control_plane_is_pushed_and_kept(listings, app, mark):
    sent = control(app, "chat.send", sessionKey=mark, message="SAY pushed", idempotencyKey=mark)["payload"]

    def final():
        poll = app.request("xworkmate.gateway.request", runtimeId="r", method="health")
        events = [frame["params"].get("event", {}) for frame in poll.response and poll.notifications]
        return [e["payload"] for e in events if e.get("event") == "chat.run" and e["payload"]["terminal"]]

    [run] = eventually(final, 90)
    assert (run["runId"], run["assistantText"]) == (sent["runId"], "pushed")
    history = control(app, "chat.history", sessionKey=mark)["payload"]["messages"]
    assert history[-1]["content"][0]["text"] == "pushed"
    assert run["sessionKey"] in [row["key"] for row in control(app, "sessions.list")["payload"]["sessions"]]


@pytest.mark.parametrize("away", [False, True], ids=["watched", "resumed and ended unseen"])
def test_a_crash_of_the_gateway_ends_the_turn_honestly(gateway, cable, thread, away):
    turn = thread.send("STREAM 30 150")
    key = session_key(turn.until("delta"))
    gateway.kill()
    cable.cut(for_now=away)
    try:
        gateway.start()
        if away and gateway.release == CURRENT:
            eventually(lambda: gateway.call("sessions.describe", key=key)["session"]["status"] == "done", 90)
    finally:
        cable.plugged = True
    if gateway.release == CURRENT:
        assert turn.text == words(30)
        assert "resumed it" in turn.result["output"]
    else:
        assert turn.result["status"] == "interrupted"
        assert words(30).startswith(turn.result["output"])
    assert thread.say("SAY next")["output"].startswith("next")
