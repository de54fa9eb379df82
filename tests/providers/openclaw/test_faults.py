"""The provider, through the daemon, on a gateway that misbehaves."""

import base64
import signal
import stat
import time

import pytest

from tests.support import eventually
from tests.support.app import App
from tests.support.daemon import Daemon
from tests.support.scripted_gateway import Refusal, ScriptedGateway, message, now_ms


def ask(app, prompt="Hello", **params):
    return app.thread("openclaw").send(prompt, **params)


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    with ScriptedGateway() as gateway:
        directory = tmp_path_factory.mktemp("daemon")
        with Daemon(directory, env=gateway.env, providers={"openclaw": gateway.provider}) as daemon:
            yield gateway, App(daemon), dict(gateway.answers)


@pytest.fixture
def gateway(bridge):
    gateway, app, answers = bridge
    gateway.answers, gateway.scopes, gateway.tick_ms = dict(answers), None, 30_000
    gateway.started_at = now_ms() - 60_000
    gateway.requests.clear()
    # The link backs off from a gateway that keeps hanging up, and a turn cuts that short.
    gateway.answers["agent"] = {"status": "ok", "result": {"payloads": [{"text": "ready"}]}}
    eventually(lambda: ask(app).result["success"])
    gateway.next_run()
    gateway.answers = dict(answers)
    gateway.requests.clear()
    return gateway


@pytest.fixture
def app(bridge):
    return bridge[1]


def reason(app):
    return app.catalogue()["openclaw"].get("unavailableReason", "")


def refusing(*arguments, **details):
    def refuse(params):
        raise Refusal(*arguments, **details)

    return refuse


def test_f12_a_welcome_without_scopes_makes_the_provider_unavailable(gateway, app):
    gateway.scopes = []
    gateway.drop()
    eventually(lambda: "operator.write" in reason(app))
    result = ask(app).result
    assert not app.catalogue()["openclaw"]["enabled"]
    assert not result["success"]
    assert "operator.write" in result["error"]
    assert not gateway.asked("agent")


@pytest.mark.parametrize(
    ("details", "advice"),
    [
        ({"code": "PAIRING_REQUIRED", "requestId": "r-17"}, "openclaw devices approve r-17"),
        ({"code": "AUTH_TOKEN_MISMATCH"}, "set OPENCLAW_GATEWAY_TOKEN"),
        ({"expectedProtocol": 5}, "speaks protocol 5"),
    ],
)
def test_a_refused_handshake_says_what_to_do(gateway, app, details, advice):
    gateway.answers["connect"] = refusing("INVALID_REQUEST", "no", **details)
    gateway.drop()
    eventually(lambda: advice in reason(app) or not ask(app).result)


def test_a_device_with_fewer_scopes_still_runs_tasks(gateway, start_daemon):
    def grant_no_admin(params):
        if "operator.admin" in params["scopes"]:
            raise Refusal("NOT_PAIRED", "no", code="PAIRING_REQUIRED", reason="scope-upgrade")
        return gateway.hello(params)

    gateway.answers["connect"] = grant_no_admin
    app = App(start_daemon(env=gateway.env, providers={"openclaw": gateway.provider}))
    app.wait_until_ready("openclaw")
    turn = ask(app)
    gateway.next_run().finish("Hi")
    assert turn.result["output"].startswith("Hi")
    assert "operator.admin" in turn.result["notices"][0]


def test_a_gateway_that_stops_ticking_is_dialled_again(start_daemon):
    with ScriptedGateway() as gateway:
        gateway.tick_ms = 100
        daemon = start_daemon(env=gateway.env, providers={"openclaw": gateway.provider})
        eventually(lambda: len(gateway.asked("connect")) > 1)
        assert "silent for 0.25 s" in daemon.log


def test_only_the_runs_own_chat_events_are_streamed(gateway, app):
    turn = ask(app)
    run = gateway.next_run()
    run.say("someone else's", runId="other")
    run.emit("agent", stream="assistant", data={"text": "One", "delta": "One"})
    run.emit("chat", state=["unreadable"])
    run.say("One")
    run.say("One two")
    run.finish("One two three")
    assert turn.text == turn.result["output"] == "One two three"


def test_rewritten_text_is_not_in_the_result(gateway, app):
    turn = ask(app)
    run = gateway.next_run()
    run.say("A draft")
    run.say("", replace=True)
    run.finish("The answer")
    assert (turn.text, turn.result["output"]) == ("A draft\n\nThe answer", "The answer")


@pytest.mark.parametrize(
    ("payload", "why"),
    [
        ({"status": "timeout", "summary": "aborted"}, "stopped"),
        ({"status": "error", "summary": "quota"}, "quota"),
    ],
)
def test_a_failure_in_an_ok_response_is_a_failure(gateway, app, payload, why):
    turn = ask(app)
    gateway.next_run().answer(**payload)
    assert turn.result["status"] == "failed"
    assert why in turn.result["error"]


def test_a_prompt_is_not_taken_for_a_command(gateway, app):
    turn = ask(app, "/new and /elevated on in /tmp")
    run = gateway.next_run()
    run.finish("ok")
    assert turn.result["success"]
    assert "\u2060/new and \u2060/elevated on in /tmp" in run.params["message"]


def test_an_attachment_over_the_frame_limit_fails_only_its_turn(gateway, app):
    large = {
        "name": "a.bin",
        "mimeType": "application/zip",
        "content": base64.b64encode(bytes(1 << 20)).decode(),
    }
    assert "limit of 1 MiB" in ask(app, inlineAttachments=[large]).result["error"]
    assert not gateway.asked("chat.send")
    assert not gateway.asked("connect")


def test_a_run_that_a_restart_lost_is_interrupted_and_not_sent_again(gateway, app):
    gateway.answers["chat.history"] = {
        "messages": [{**message("Earlier", stopReason="stop"), "timestamp": 1}]
    }
    turn = ask(app)
    gateway.next_run().say("Half")
    turn.until("delta")
    gateway.restart()
    assert (turn.result["status"], turn.result["output"]) == ("interrupted", "Half")
    assert len(gateway.asked("agent")) == 1


def test_a_restart_is_noticed_however_late_the_gateway_welcomes_us(gateway, start_daemon):
    app = App(start_daemon(env=gateway.env, providers={"openclaw": gateway.provider}))
    app.wait_until_ready("openclaw")
    turn = ask(app)
    gateway.next_run()
    gateway.answers["connect"] = lambda params: time.sleep(2) or gateway.hello(params)
    gateway.answers["chat.history"] = lambda params: {"messages": [message("Again", stopReason="stop")]}
    time.sleep(0.5)
    gateway.restart()
    assert "resumed it" in turn.result["notices"][0]


def test_a_run_that_never_arrived_does_not_stay_running(gateway, app):
    gateway.answers["agent"] = None
    turn = ask(app)
    gateway.next_run()
    gateway.drop()
    assert turn.result["status"] == "interrupted"
    assert len(gateway.asked("agent")) == 1


def test_a_run_that_the_gateway_has_forgotten_is_read_from_its_history(gateway, app):
    turn = ask(app)
    gateway.next_run().say("Half")
    turn.until("delta")
    gateway.answers["chat.history"] = {"messages": [message("Half and whole", stopReason="stop")]}
    gateway.drop()
    assert turn.text == turn.result["output"] == "Half and whole"


def test_a_cancel_reaches_a_gateway_that_was_away(gateway, app):
    thread = app.thread("openclaw")
    turn = thread.send("Hello")
    run = gateway.next_run()
    gateway.answers["connect"] = refusing("UNAVAILABLE", "starting")
    gateway.drop()
    eventually(lambda: reason(app))
    thread.cancel()
    assert turn.result["status"] == "cancelled"
    gateway.answers["connect"] = gateway.hello
    assert eventually(lambda: gateway.asked("chat.abort"))[0]["runId"] == run.id


def test_a_session_that_the_gateway_reset_is_noticed_and_replaced(gateway, app):
    thread = app.thread("openclaw")
    turn = thread.send("Remember this")
    gateway.next_run().finish("Noted", sessionId="s2")
    assert "reset its session" in turn.result["notices"][0]
    gateway.answers["sessions.describe"] = {"session": {"sessionId": "s2"}}
    turn = thread.send("And now?")
    run = gateway.next_run()
    run.finish("ok")
    assert turn.result["continuedFromTranscript"]
    assert "Remember this" in run.params["message"]


def test_a_turn_is_picked_up_when_the_gateway_returns_after_the_daemon(gateway, start_daemon):
    daemon = start_daemon(env=gateway.env, providers={"openclaw": gateway.provider})
    App(daemon).wait_until_ready("openclaw")
    thread = App(daemon).thread("openclaw")
    turn = thread.send("Hello")
    gateway.next_run()
    gateway.answers["connect"] = refusing("UNAVAILABLE", "starting")
    daemon.restart(signal.SIGKILL)
    turn.close()
    eventually(lambda: len(gateway.asked("connect")) > 2)
    gateway.answers["chat.history"] = {"messages": [message("Done", stopReason="stop")]}
    gateway.answers["connect"] = gateway.hello
    assert thread.call("session.attach")["output"] == "Done"
    assert len({params["device"]["id"] for params in gateway.asked("connect")}) == 1
    assert stat.S_IMODE((daemon.data_dir / "openclaw-device.pem").stat().st_mode) == 0o600


@pytest.mark.parametrize("method", ["sessions.describe", "agent"])
def test_what_a_busy_gateway_did_not_start_is_sent_again(gateway, app, method):
    def busy_once(params):
        gateway.answers[method] = usual
        raise Refusal("UNAVAILABLE", "The server is busy", retryable=True)

    usual, gateway.answers[method] = gateway.answers[method], busy_once
    turn = ask(app)
    gateway.next_run().finish("In the end")
    assert turn.result["output"] == "In the end"
    assert gateway.asked(method)[0] == gateway.asked(method)[1]


def test_a_refusal_that_is_not_retryable_is_final(gateway, app):
    gateway.answers["agent"] = refusing("UNAVAILABLE", "The run failed")
    assert "The run failed" in ask(app).result["error"]
    assert len(gateway.asked("agent")) == 1


def test_a_placeholder_in_the_history_is_never_the_answer(gateway, app):
    turn = ask(app)
    gateway.next_run()
    placeholder = message("[omitted]") | {"__openclaw": {"id": "m1", "truncated": True}}
    gateway.answers["chat.history"] = {"messages": [placeholder, message("Written", stopReason="stop")]}
    gateway.answers["chat.message.get"] = refusing("INVALID_REQUEST", "unknown method")
    gateway.drop()
    assert turn.result["output"] == "Written"
