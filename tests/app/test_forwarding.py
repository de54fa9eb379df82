"""Sessions on two real replicas, with every request sent to the one that does not own the session."""

import contextlib
import json
import os
import signal
import time
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import TRANSPORTS, App, envelope, words
from tests.support.cluster import Replicas
from tests.support.daemon import ADMIN_KEY, APP_KEY
from tests.support.htbp import Client, allow
from tests.support.link import Link
from tests.support.postgres import URL_VARIABLE
from tests.support.scripted_gateway import ScriptedGateway, message
from xwbridge.storage.news import FRESH_SECONDS

pytestmark = pytest.mark.programs


def agent_in(directory):
    return {"agent": scripted_agent.settings(directory / "agent", "--name", "gemini")}


def threads_on(replicas):
    """One thread, as seen through each replica."""
    here = App(replicas[0]).thread("agent")
    return here, App(replicas[1]).thread("agent", here.id)


@pytest.fixture(scope="module")
def pair(tmp_path_factory, postgres, redis, seaweedfs):
    directory = tmp_path_factory.mktemp("sessions")
    with Replicas(directory, postgres, redis, seaweedfs, providers=agent_in(directory)) as daemons:
        yield daemons


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_message_continues_the_session_from_any_replica(pair, transport):
    here, _ = threads_on(pair)
    first = here.say("SAY apricot")
    there = App(pair[1], transport).thread("agent", here.id).say("RECALL")

    assert json.loads(there["output"]) == ["SAY apricot"]
    assert there["remoteWorkingDirectory"] == first["remoteWorkingDirectory"]


def test_the_same_request_at_both_replicas_runs_once(pair):
    threads = threads_on(pair)
    turns = [thread.send("STREAM 10 20", clientRequestId="once") for thread in threads]

    assert [turn.text for turn in turns] == [words(10)] * 2
    assert threads[1].call("session.get")["turnCount"] == 1


def test_attach_and_cancel_reach_the_owner(pair):
    here, there = threads_on(pair)
    turn = here.send("STREAM 1000 20")
    turn.until("delta")
    watcher = there.request("session.attach")
    watcher.until("delta")

    assert there.cancel()["cancelled"] is True
    assert (watcher.result["status"], watcher.text) == ("cancelled", turn.text)


def send_on(socket, thread, method, **params):
    socket.send(json.dumps(envelope(f"session.{method}", {"sessionId": thread.id, **params})))


def turns_of(thread, field):
    return [turn[field] for turn in thread.call("session.get")["turns"]]


@pytest.mark.parametrize("session", ["elsewhere", "new", "closed"])
def test_messages_run_in_the_order_of_sending(pair, session):
    prompts = [f"SAY {number}" for number in range(12)]
    for pause in (0, 0.0005, 0.001, 0.002) * 2:
        here, _ = threads_on(pair)
        if session != "new":
            here.say("hello")
        with App(pair[1]).socket() as socket:
            if session == "closed":
                send_on(socket, here, "close")
            for prompt in prompts:
                send_on(socket, here, "message", taskPrompt=prompt)
                time.sleep(pause)
            results = (frame["result"] for frame in map(json.loads, socket) if "id" in frame)
            turns = islice((result for result in results if "success" in result), len(prompts))
            assert all(turn["success"] for turn in turns)

        assert turns_of(here, "prompt") == ["hello"] * (session == "elsewhere") + prompts


def test_every_request_of_a_client_that_has_left_reaches_the_owner(pair):
    (here, _), (other, _) = threads_on(pair), threads_on(pair)
    here.say("hello")
    other.say("hello")
    with App(pair[1]).socket() as socket:
        send_on(socket, here, "message", taskPrompt="STREAM 10000 20")
        send_on(socket, other, "message", taskPrompt="SAY too")
        send_on(socket, here, "cancel")

    eventually(lambda: turns_of(here, "status") == ["completed", "cancelled"])
    eventually(lambda: turns_of(other, "prompt") == ["hello", "SAY too"])


def test_a_client_that_has_left_loses_no_request_while_the_owner_pauses(pair):
    here, _ = threads_on(pair)
    here.say("hello")
    with frozen(pair[0]):
        with App(pair[1]).socket() as socket:
            send_on(socket, here, "message", taskPrompt="STREAM 10000 20")
            send_on(socket, here, "cancel")
        time.sleep(FRESH_SECONDS + 0.3)

    eventually(lambda: turns_of(here, "status") == ["completed", "cancelled"])


def test_a_client_that_reads_nothing_costs_little_memory_and_loses_nothing(pair):
    here, there = threads_on(pair)
    for _ in range(40):
        here.say("HUGE 1")
    before = pair[1].forget_peak_memory()
    with App(pair[1]).stalled_socket() as stalled:
        with frozen(pair[0]):
            send_on(stalled, here, "attach", afterSeq=0)
            for _ in range(300):
                send_on(stalled, here, "approve", approvalId="unknown", decision="deny")
            assert stalled.ping().wait(20)
        assert there.cancel()["cancelled"] is False
        assert pair[1].peak_memory - before < 15 << 20

        text = ""
        while "status" not in (frame := json.loads(stalled.recv(60))).get("result", {}):
            text += frame.get("params", {}).get("delta", "")
    assert text == "x" * (40 << 20)


def test_a_client_that_reads_nothing_keeps_its_place_and_holds_up_no_other(pair):
    here, there = threads_on(pair)
    here.say("HUGE 12")
    files = [{"name": "a.bin", "content": "A" * (20 << 20)}]
    with App(pair[1]).stalled_socket() as stalled:
        with frozen(pair[0]):
            send_on(stalled, here, "attach", afterSeq=0)
            for _ in range(1000):
                send_on(stalled, here, "approve", approvalId="unknown", decision="deny")
            send_on(stalled, here, "message", taskPrompt="STREAM 10000 20", inlineAttachments=files)
            assert stalled.ping().wait(20)  # So they have arrived.
        assert there.cancel()["cancelled"] is True
        # A cancel that waited for this socket would have gone through only once it had timed out.
        answers = (frame for frame in map(json.loads, stalled) if "id" in frame)
        assert sum("result" in answer for answer in islice(answers, 1002)) == 1002


def test_a_cancel_on_another_connection_stays_behind_a_large_message(pair):
    here, _ = threads_on(pair)
    here.say("hello")
    files = [{"name": "a.bin", "content": "A" * (20 << 20)}]
    with App(pair[1]).socket() as socket, App(pair[1]).socket() as another:
        send_on(socket, here, "message", taskPrompt="STREAM 1000 20", inlineAttachments=files)
        assert socket.ping().wait(20)  # So the message has arrived.
        assert answer_on(another, "session.cancel", sessionId=here.id)["result"]["cancelled"] is True


def test_a_question_is_listed_and_answered_anywhere(pair):
    here, there = threads_on(pair)
    turn = here.send("ASK deploy", canApprove=True)
    answer = {"sessionId": here.id, "approvalId": turn.until("approval")["approvalId"], "decision": "allow"}
    stranger = Client(pair[1]).mint(allow("agents/**", "read", "call")).key

    assert there.app.call("session.list")["items"][0]["status"] == "waiting"
    for key, accepted in ((stranger, False), (ADMIN_KEY, True), (APP_KEY, False)):
        assert App(pair[1], key=key).call("session.approve", **answer) == {"accepted": accepted}
    assert turn.result["output"] == "allow"
    assert (here.say("ASK again")["status"], there.say("yes")["output"]) == ("waiting", "allow")


def test_errors_and_a_keys_limits_cross_unchanged(pair):
    here, there = threads_on(pair)
    here.say("hello")
    narrow = Client(pair[1]).mint(allow("agents/other", "read", "call"), owner="app").key

    assert "taskPrompt" in there.send("").error["message"]
    assert App(pair[1], key=narrow).thread("agent", here.id).send("RECALL").error["code"] == -32003


def test_a_closed_session_is_free_for_another_replica(pair):
    here, there = threads_on(pair)
    first = here.say("SAY apricot")
    assert there.close()["closed"] is True
    again = there.say("RECALL")

    assert again["output"] == "[]"
    assert again["turnId"] != first["turnId"]


def test_an_artifact_is_downloaded_from_any_replica(pair, tmp_path):
    here, there = threads_on(pair)
    workspace, content = Path(here.say("hello")["remoteWorkingDirectory"]), os.urandom(1 << 20)
    turn = there.send(f"WAIT {tmp_path / 'go'}")
    turn.until("delta")
    (workspace / "deck.pptx").write_bytes(content)
    (tmp_path / "go").touch()
    [artifact] = turn.result["artifacts"]

    assert artifact["downloadUrl"].startswith(pair[1].url)
    assert pair[1].http("GET", artifact["downloadUrl"]).body == content


def test_when_the_owner_dies_another_takes_over_with_the_history(tmp_path, postgres, redis):
    with Replicas(tmp_path, postgres, redis, providers=agent_in(tmp_path)) as replicas:
        here, there = threads_on(replicas)
        here.say("SAY the code is 4711")
        turn = there.send("STREAM 1000 20", clientRequestId="cut")
        turn.until("delta")
        replicas[0].stop(signal.SIGKILL)

        assert turn.error["data"]["code"] == "REPLICA_LOST"
        again = there.send("STREAM 1000 20", clientRequestId="cut")
        assert (again.result["status"], again.text.startswith(turn.text)) == ("interrupted", True)
        following = there.send("INSPECT")
        assert "the code is 4711" in following.text
        assert following.result["continuedFromTranscript"] is True


def test_a_turn_behind_a_remote_provider_survives_its_replica(tmp_path, start_daemon, postgres, redis):
    back = start_daemon(providers=agent_in(tmp_path))
    adapter = {"protocol": "adapter", "url": f"ws://127.0.0.1:{back.port}/acp", "token_env": "BACK"}
    with Replicas(tmp_path, postgres, redis, env={"BACK": APP_KEY}, providers={"agent": adapter}) as replicas:
        here, there = threads_on(replicas)
        here.send("STREAM 40 50").until("delta")
        replicas[0].stop(signal.SIGKILL)

        eventually(lambda: there.app.call("session.list")["items"][0]["status"] == "idle", 60, pause=0.2)
        assert there.request("session.attach").text == words(40)
        assert json.loads(there.say("RECALL")["output"]) == ["STREAM 40 50"]


def test_a_turn_waits_out_a_restart_of_postgresql(pair, postgres):
    here, _ = threads_on(pair)
    turn = here.send("STREAM 100 20")
    turn.until("delta")
    postgres.restart()
    assert turn.text == turn.result["output"] == words(100)


@contextmanager
def frozen(replica):
    replica.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        replica.process.send_signal(signal.SIGCONT)


def answer_on(socket, method, /, **params):
    socket.send(json.dumps(envelope(method, params)))
    while "id" not in (frame := json.loads(socket.recv(60))):
        pass
    return frame


def test_a_deposed_replica_stops_its_agents_and_spares_those_upstream(tmp_path, start_daemon, postgres):
    back = start_daemon(providers=agent_in(tmp_path / "back"))
    adapter = {"protocol": "adapter", "url": f"ws://127.0.0.1:{back.port}/acp", "token_env": "BACK"}
    settings = {"providers": {**agent_in(tmp_path), "remote": adapter}, "drain_seconds": 600}
    with Replicas(tmp_path, postgres, env={"BACK": APP_KEY}, **settings) as (first, second):
        local, remote = App(first).thread("agent"), App(first).thread("remote")
        local.send(f"WAIT {tmp_path / 'never'}").until("delta")
        remote.send("STREAM 10000 50").until("delta")
        taken_over = App(second).thread("remote", remote.id)
        with frozen(first):
            eventually(lambda: "taken for dead" in second.log, 60)
            assert taken_over.call("session.get")["status"] == "running"

        eventually(lambda: first.log.count("Listening on") == 2, 60)
        assert "session/cancel" in (tmp_path / "agent/received.jsonl").read_text()
        assert "session/cancel" not in (tmp_path / "back/agent/received.jsonl").read_text()
        assert taken_over.cancel()["cancelled"] is True


def test_a_request_that_waits_for_a_takeover_dies_with_its_key(tmp_path, postgres):
    with Replicas(tmp_path, postgres, providers=agent_in(tmp_path), cluster={"lease_seconds": 6}) as replicas:
        here, there = threads_on(replicas)
        admin = Client(replicas[1])
        holder = admin.mint(allow("agents/**", "read", "call"), owner="app")
        here.say("hello")
        replicas[0].stop(signal.SIGKILL)
        App(replicas[1], key=holder.key).thread("agent", here.id).send("SAY too late")
        admin.call("system/sk/delete", id=holder.key_id)

        assert there.say("STREAM 10 100")["status"] == "completed"
        assert there.call("session.get")["turnCount"] == 2


@pytest.mark.parametrize("leaves", [True, False])
def test_a_replica_that_may_have_missed_a_revocation_lets_its_requests_wait(tmp_path, postgres, leaves):
    cluster = Replicas(tmp_path, postgres, providers=agent_in(tmp_path), cluster={"lease_seconds": 30})
    link, env = Link(postgres.port), cluster.daemons[1].env
    env[URL_VARIABLE] = env[URL_VARIABLE].replace(f":{postgres.port}/", f":{link.port}/")
    with link, cluster as (first, second):
        admin, old, new = Client(first), App(first).thread("agent"), App(first).thread("agent")
        holder = admin.mint(allow("agents/**", "read", "call"), owner="app")
        old.say("hello")
        with App(second, key=holder.key).stalled_socket() as socket:
            for _ in range(3):  # Behind their unread answers, it does not see that its socket is closed.
                socket.send(json.dumps(envelope("health", {})))
            with link.stall():
                for thread in old, new:
                    send_on(socket, thread, "message", taskPrompt="SAY too late")
                if leaves:
                    socket.close()
                admin.call("system/sk/delete", id=holder.key_id)
                time.sleep(FRESH_SECONDS)
            eventually(lambda: is_ready(second))
            time.sleep(FRESH_SECONDS)
        for thread in old, new:
            assert App(second).thread("agent", thread.id).say("SAY after")["success"]
            assert "SAY too late" not in turns_of(thread, "prompt")


def test_an_open_socket_is_not_served_while_keys_cannot_be_confirmed(tmp_path, postgres):
    with Replicas(tmp_path, postgres, count=1, providers=agent_in(tmp_path)) as [replica]:
        thread = App(replica).thread("agent")
        thread.say("hello")
        with App(replica).socket() as socket:
            postgres.stop()
            try:
                eventually(lambda: replica.http("GET", "/api/ping").status == 503)
                refusal = answer_on(socket, "session.cancel", sessionId=thread.id)
            finally:
                postgres.start()

    assert refusal["error"]["data"]["code"] == "STORAGE_FAILED"


def test_gateway_events_reach_a_socket_on_another_replica(tmp_path, postgres):
    with ScriptedGateway() as gateway:
        settings = {"env": gateway.env, "providers": {"openclaw": gateway.provider}}
        with Replicas(tmp_path, postgres, **settings) as (first, second), App(second).socket() as socket:
            assert App(first).call("xworkmate.gateway.connect", runtimeId="mine")["ok"]
            history = {"runtimeId": "mine", "method": "chat.history", "params": {"sessionKey": "notes"}}
            assert answer_on(socket, "xworkmate.gateway.request", **history)["result"]["ok"]
            reply = {"runId": "1", "sessionKey": "agent:main:notes", "state": "final"}
            gateway.emit("chat", reply | {"message": message("Hello")})

            assert json.loads(socket.recv(20))["params"]["event"]["payload"]["state"] == "final"


def test_a_turn_behind_a_remote_provider_survives_a_long_outage(tmp_path, start_daemon, postgres):
    back = start_daemon(providers=agent_in(tmp_path))
    adapter = {"protocol": "adapter", "url": f"ws://127.0.0.1:{back.port}/acp", "token_env": "BACK"}
    with Replicas(tmp_path, postgres, count=1, env={"BACK": APP_KEY}, providers={"agent": adapter}) as [only]:
        thread = App(only).thread("agent")
        turn = thread.send("STREAM 40 1000")
        turn.until("delta")
        postgres.stop()
        try:
            eventually(lambda: only.log.count("Listening on") > 1, 120, pause=0.5)
        finally:
            postgres.start()
        eventually(lambda: is_ready(only), 120, pause=0.5)
        assert thread.call("session.attach")["output"] == words(40)


def is_ready(daemon):
    with contextlib.suppress(OSError):
        return daemon.http("GET", "/readyz").status == 200
