"""`xworkmate.gateway.*` through the daemon. The gateway is scripted, so that it can say too much."""

import json
import uuid

import pytest
from twisted.internet.task import Clock

from tests.support import eventually
from tests.support.app import TRANSPORTS, App, envelope
from tests.support.daemon import ADMIN_KEY, Daemon
from tests.support.htbp import Client, allow
from tests.support.openclaw import TOKEN
from tests.support.scripted_gateway import Refusal, ScriptedGateway, message
from xwbridge.app.gateway import runtime, runtimes
from xwbridge.app.gateway.sieve import Sieve
from xwbridge.config import ProviderSettings
from xwbridge.logs import Scrubber
from xwbridge.providers.openclaw import OpenClawProvider

TASK_SESSION = "agent:main:xwbridge-task-1a-1"


class Control:
    """One of the app's runtimes."""

    def __init__(self, app, runtime_id=None):
        self.app, self.id = app, runtime_id or str(uuid.uuid4())

    def send(self, verb, **params):
        return self.app.request(f"xworkmate.gateway.{verb}", runtimeId=self.id, **params)

    def connect(self):
        assert self.send("connect").result["ok"]
        return self

    def request(self, method, **params):
        return self.send("request", method=method, params=params).result

    def ask_for_history(self, socket, key):
        params = {"runtimeId": self.id, "method": "chat.history", "params": {"sessionKey": key}}
        socket.send(json.dumps(envelope("xworkmate.gateway.request", params)))

    def pushed(self):
        """The gateway answers after its earlier events, so they have all arrived by then."""
        return [each["event"] for each in notified(self.send("request", method="health"), "push")]


def notified(exchange, kind):
    assert exchange.response
    return [
        each["params"] for each in exchange.notifications if each["method"] == f"xworkmate.gateway.{kind}"
    ]


def code_of(result):
    assert result["ok"] is False
    return result["error"]["code"]


def chat(key, text, state="delta", run="run1"):
    return {"runId": run, "sessionKey": key, "state": state, "message": message(text)}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, gateway):
    directory = tmp_path_factory.mktemp("daemon")
    with Daemon(directory, env=gateway.env, providers={"openclaw": gateway.provider}) as daemon:
        yield daemon


@pytest.fixture
def control(daemon, gateway):
    control = Control(App(daemon)).connect()
    gateway.requests.clear()
    return control


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_runtime_lasts_from_connect_to_disconnect(daemon, transport):
    control = Control(App(daemon, transport))
    assert control.send("connect").result["snapshot"]["status"] == "connected"
    assert control.request("agents.list") == {
        "ok": True,
        "payload": {"defaultId": "main", "agents": [{"id": "main"}]},
    }
    assert control.send("disconnect").result["accepted"]
    assert control.send("disconnect").result["accepted"]
    assert code_of(control.request("health")) == "OFFLINE"


def test_the_app_is_told_of_its_state(daemon):
    control = Control(App(daemon))
    [unknown] = notified(control.send("request", method="health"), "snapshot")
    assert unknown["snapshot"]["status"] == "offline"
    connecting = control.send("connect", identity={"deviceId": "phone"})
    assert notified(connecting, "snapshot") == [
        {"runtimeId": control.id, "snapshot": connecting.result["snapshot"]}
    ]
    assert notified(connecting, "log")[0]["log"]["category"] == "connect"
    assert connecting.result["snapshot"]["deviceId"] == "phone"


def test_the_apps_address_and_secrets_go_nowhere(daemon, gateway):
    with ScriptedGateway() as decoy:
        connecting = Control(App(daemon)).send(
            "connect",
            endpoint={"host": "127.0.0.1", "port": decoy.port, "tls": False},
            identity={"deviceId": "phone", "privateKeyBase64Url": "app-secret-key"},
            auth={"token": "app-secret-token"},
        )
        assert connecting.result["ok"]
        assert not decoy.requests
    shown = json.dumps([connecting.result, connecting.notifications])
    assert "127.0.0.1" not in shown
    assert "app-secret" not in shown + daemon.log + json.dumps(gateway.requests)
    assert not any(
        b"app-secret" in file.read_bytes() for file in daemon.data_dir.rglob("*") if file.is_file()
    )


@pytest.mark.parametrize(
    "method", ["config.get", "logs.tail", "agent", "exec.approval.resolve", "agent/invoke"]
)
def test_other_methods_are_not_relayed(control, gateway, method):
    assert code_of(control.request(method)) == "METHOD_NOT_ALLOWED"
    assert not gateway.asked(method)


def test_a_chat_goes_with_listed_params_on_a_link_without_admin(control, gateway):
    control.request("chat.send", sessionKey="main", message="Hi", idempotencyKey="k", deliver=True)
    run = gateway.next_run()
    assert run.params.keys() == {"sessionKey", "message", "idempotencyKey"}
    assert run.id != "k"
    assert run.socket.scopes == ["operator.read", "operator.write"]


def test_paths_addresses_and_tokens_are_taken_out(control, gateway):
    error = f"{TOKEN} at 10.0.0.7:22 in /home/claw/job.sh"
    gateway.answers["cron.list"] = {
        "storePath": "/x/y",
        "jobs": [{"id": "j", "payload": "p", "state": {"lastError": error}}],
    }
    job = {"id": "j", "state": {"lastError": "[secret] at [address] in [path]"}}
    assert control.request("cron.list")["payload"] == {"jobs": [job]}
    gateway.answers["chat.history"] = {
        "messages": [message("See /a/b", "user"), message("In /a/b", "toolResult")]
    }
    messages = control.request("chat.history", sessionKey="main")["payload"]["messages"]
    assert [each["content"][0]["text"] for each in messages] == ["See /a/b", "In [path]"]


def test_the_gateways_errors_and_silence_are_results(control, gateway):
    def refuse(params):
        raise Refusal("UNAVAILABLE", "cannot read /home/claw/skills", code="BROKEN")

    gateway.answers |= {"skills.status": refuse, "status": None}
    error = {"code": "UNAVAILABLE", "message": "cannot read [path]", "details": {"code": "BROKEN"}}
    assert control.request("skills.status") == {"ok": False, "error": error}
    assert code_of(control.send("request", method="status", timeoutMs=20).result) == "RPC_TIMEOUT"


@pytest.mark.parametrize("method", ["chat.history", "chat.send", "chat.abort"])
@pytest.mark.parametrize(
    "key",
    [
        TASK_SESSION,
        "XWBRIDGE-TASK-1a-1",
        "xwbridge-tas\u212a-1a-1",
        "agent:main:subagent:1",
        None,
        [TASK_SESSION],
    ],
)
def test_a_tasks_session_cannot_be_named(control, gateway, method, key):
    assert code_of(control.request(method, sessionKey=key)) == "FORBIDDEN"
    assert not gateway.asked(method)


def test_tasks_sessions_are_not_listed(control, gateway):
    rows = [{"key": TASK_SESSION}, {"key": "child", "spawnedBy": TASK_SESSION}, {"key": "a"}, {"key": "b"}]
    gateway.answers["sessions.list"] = lambda params: {"sessions": rows[: params["limit"]]}
    assert control.request("sessions.list", limit=1)["payload"] == {"sessions": [{"key": "a"}], "count": 1}


def test_events_of_opened_chats_wait_for_the_next_call(control, gateway):
    control.request("chat.history", sessionKey="Notes")
    for event in chat(TASK_SESSION, "private", run="r2"), chat("agent:main:other", "unopened", run="r3"):
        gateway.emit("chat", event)
    gateway.emit("chat", chat("agent:main:notes", "One"))
    gateway.emit("chat", chat("agent:main:notes", "One two", "final"))
    Control(App(control.app.daemon, "json"), control.id).request("health")
    pushed = control.pushed()
    assert [event["event"] for event in pushed] == ["chat", "chat.run"]
    assert {"assistantText": "One two", "terminal": True}.items() <= pushed[1]["payload"].items()
    assert control.pushed() == []


def test_an_open_socket_gets_events_at_once(control, gateway):
    with control.app.socket() as socket:
        control.ask_for_history(socket, "live")
        assert json.loads(socket.recv(30))["result"]["ok"]
        gateway.emit("chat", chat("agent:main:live", "Now"))
        assert json.loads(socket.recv(30))["params"]["event"]["payload"]["state"] == "delta"


def test_an_event_behind_a_long_one_waits_for_no_further_call(control, gateway):
    with control.app.socket() as socket:
        control.ask_for_history(socket, "long")
        assert json.loads(socket.recv(30))["result"]["ok"]
        gateway.emit("chat", chat("agent:main:long", "word " * 20_000, "final"))
        events = [json.loads(socket.recv(10))["params"]["event"] for _ in range(2)]
    assert [event["event"] for event in events] == ["chat", "chat.run"]


def test_an_event_behind_a_long_answer_is_kept_for_the_next_call(control, gateway, monkeypatch):
    monkeypatch.setitem(gateway.answers, "chat.history", {"messages": [message("word " * 200_000)] * 8})
    aside = Control(App(control.app.daemon, "json"), control.id)
    with control.app.stalled_socket() as socket:
        control.ask_for_history(socket, "slow")
        answer = socket.recv_streaming()
        next(answer)
        gateway.emit("chat", chat("agent:main:slow", "Done", "final"))
        aside.request("health")
        list(answer)
    assert [event["event"] for event in control.pushed()] == ["chat", "chat.run"]


def test_too_many_waiting_events_become_a_gap(control, gateway):
    control.request("chat.history", sessionKey="busy")
    for number in range(runtime.MAX_HELD_NOTICES):
        gateway.emit("chat", chat("agent:main:busy", "text", run=str(number)))
    Control(App(control.app.daemon, "json"), control.id).request("health")
    gap, *kept = control.pushed()
    assert (gap["event"], len(kept)) == ("seqGap", runtime.MAX_HELD_NOTICES)


def test_only_an_admin_manages_devices(daemon, control, gateway):
    admin = Control(App(daemon, key=ADMIN_KEY)).connect()
    gateway.answers["device.token.rotate"] = {"deviceId": "d", "token": "new-token"}
    assert code_of(control.request("device.pair.approve", requestId="1")) == "FORBIDDEN"
    assert not gateway.asked("device.pair.approve")
    gateway.emit("device.pair.requested", {"requestId": "1", "remoteIp": "10.0.0.7"})
    assert eventually(admin.pushed)[0]["payload"] == {"requestId": "1"}
    assert control.pushed() == []
    assert admin.request("device.token.rotate", deviceId="d", role="operator")["payload"] == {"deviceId": "d"}


def test_a_key_has_only_its_own_runtimes_and_rights(daemon, control):
    outsider = Control(App(daemon, key=Client(daemon).mint(allow("agents/**")).key))
    assert code_of(outsider.send("connect").result) == "FORBIDDEN"
    viewer = Control(App(daemon, key=Client(daemon).mint(allow("gateway/control")).key), control.id)
    assert code_of(viewer.request("health")) == "OFFLINE"
    assert code_of(viewer.connect().request("chat.send", sessionKey="main", message="Hi")) == "FORBIDDEN"
    assert viewer.send("disconnect").result["accepted"]
    assert control.request("health")["ok"]


def test_a_bridge_without_a_working_gateway_says_so(start_daemon):
    assert "no OpenClaw provider" in Control(App(start_daemon())).send("connect").result["error"]["message"]
    with ScriptedGateway() as gateway:
        gateway.scopes = []
        daemon = start_daemon(env=gateway.env, providers={"openclaw": gateway.provider})
        connecting = Control(App(daemon)).send("connect")
        assert code_of(connecting.result) == "SOCKET_FAILURE"
        assert "operator.write" in notified(connecting, "snapshot")[0]["snapshot"]["lastError"]


def test_runtimes_are_bounded_in_number_and_idle_time(tmp_path):
    clock, settings = Clock(), ProviderSettings(protocol="openclaw", url="wss://unused.invalid")
    kept = runtimes.Runtimes(
        clock, OpenClawProvider(clock, "openclaw", settings, tmp_path), Sieve(Scrubber())
    )
    kept.add("other", runtime.Runtime(clock, "0", {}))
    for number in range(runtimes.MAX_PER_OWNER + 1):
        kept.add("app", runtime.Runtime(clock, str(number), {}))
    assert kept.use("app", "0") is None
    clock.advance(runtimes.IDLE_SECONDS - 1)
    assert kept.use("other", "0")
    clock.advance(1)
    assert kept.use("app", "1") is None
    assert kept.use("other", "0")
