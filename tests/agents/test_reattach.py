import json

import pytest

from tests.support import eventually
from tests.support.app import STREAMING, TRANSPORTS, App, words
from tests.support.htbp import Client, allow


@pytest.mark.parametrize("transport", STREAMING)
def test_a_turn_outlives_its_connection(bridge, transport):
    thread = App(bridge, transport).thread("first")
    turn = thread.send("STREAM 40 10")
    first = turn.until("delta")
    turn.close()
    rest = thread.request("session.attach", afterSeq=first["seq"])

    assert first["delta"] + rest.text == rest.result["output"] == words(40)


def test_from_any_seq_each_piece_comes_exactly_once(thread):
    updates = thread.send("STREAM 30 10").updates + thread.send("SAY more").updates
    for seen in range(len(updates) + 1):
        assert thread.request("session.attach", afterSeq=seen).updates == updates[seen:]


def test_deltas_are_merged_but_the_first_goes_alone(thread):
    deltas = [update["delta"] for update in thread.send("STREAM 300 1").of_type("delta")]
    assert (deltas[0], "".join(deltas)) == ("w0 ", words(300))
    assert len(deltas) < 150


def test_many_clients_watch_one_turn(bridge, thread):
    turn = thread.send("STREAM 30 10")
    turn.until("delta")
    watchers = [App(bridge, t).request("session.attach", sessionId=thread.id) for t in STREAMING * 3]
    assert {watcher.text for watcher in [turn, *watchers]} == {words(30)}


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_repeated_request_joins_the_first(bridge, transport):
    thread = App(bridge, transport).thread("first")
    during = [thread.send("STREAM 20 10", clientRequestId="once") for _ in range(2)]
    results = [turn.result for turn in during]
    thread.say("SAY another")
    after = thread.send("STREAM 20 10", clientRequestId="once")

    assert results[0] == results[1] == after.result
    assert after.text == during[0].text
    assert json.loads(thread.say("RECALL")["output"]) == ["STREAM 20 10", "SAY another"]


def test_later_turns_queue_and_hear_only_their_own_text(thread, tmp_path):
    first = thread.send(f"WAIT {tmp_path / 'go'}")
    first.until("delta")
    second = thread.send("SAY second")
    second.until("status", event="queued")
    assert [turn["status"] for turn in thread.call("session.get")["turns"]] == ["running", "queued"]
    (tmp_path / "go").touch()

    assert (first.text, second.text) == ("waiting done", "second")


def test_the_queue_has_a_bound_and_cancel_empties_it(thread):
    turns = []
    for _ in range(17):
        turns.append(thread.send("STREAM 1000 100"))
        turns[-1].until("status")

    assert thread.say("one too many")["code"] == "SESSION_QUEUE_FULL"
    thread.cancel()
    assert {turn.result["status"] for turn in turns} == {"cancelled"}
    assert thread.say("SAY free")["output"] == "free"


def test_get_describes_the_session(thread):
    last = thread.send("SAY hi").updates[-1]
    session = thread.call("session.get")
    [turn] = session.pop("turns")

    assert session == {
        "sessionId": thread.id,
        "threadId": thread.id,
        "provider": "first",
        "status": "idle",
        "lastSeq": last["seq"],
        "title": "SAY hi",
        "turnCount": 1,
        "approvals": [],
    }
    assert (turn["prompt"], turn["output"], turn["status"]) == ("SAY hi", "hi", "completed")


def test_list_pages_through_an_owners_open_sessions(bridge, thread):
    app = App(bridge, key=Client(bridge).mint(allow("agents/**", "read", "call"), owner="user:lister").key)
    for name in "abcd":
        app.thread("first", name).say("hello")
    app.thread("first", "b").close()
    thread.say("hello")
    first = app.call("session.list", limit=2)
    second = app.call("session.list", limit=2, cursor=first["cursor"])

    assert [item["sessionId"] for item in first["items"] + second["items"]] == ["d", "c", "a"]
    assert "cursor" not in second
    assert app.request("session.attach", sessionId=thread.id).error["code"] == -32004


def test_a_session_is_titled_by_its_first_prompt_and_says_where_each_turn_begins(bridge, thread):
    thread.say("Tidy\n  the docs")
    thread.say("SAY second", workingDirectory="/on/a/phone")
    app = App(bridge)
    session = app.call("session.get", sessionId=thread.id)
    second = session["turns"][1]

    assert session["title"] == app.call("session.list")["items"][0]["title"] == "Tidy the docs"
    assert second["workingDirectory"] == "/on/a/phone"
    assert app.request("session.attach", sessionId=thread.id, afterSeq=second["afterSeq"]).text == "second"


def test_a_key_sees_and_uses_only_its_agents(bridge, thread):
    thread.say("hello")
    narrow = App(bridge, key=Client(bridge).mint(allow("agents/second", "read", "call"), owner="app").key)

    assert list(narrow.catalogue()) == ["second"]
    assert narrow.thread("first").say("hello")["status"] == "unavailable"
    assert narrow.request("session.get", sessionId=thread.id).error["code"] == -32004
    assert narrow.thread("second", thread.id).send("RECALL").error["code"] == -32003


def test_f9_readers_that_stall_slow_nobody_and_lose_nothing(bridge, thread):
    stalled = App(bridge).stalled_socket()
    for prompt in ("HUGE 12", "STREAM 20000 0"):
        thread.send(prompt).until("status")
    stalled.send(json.dumps({"id": 1, "method": "session.attach", "params": {"sessionId": thread.id}}))

    assert App(bridge).thread("second").say("SAY unhindered")["output"] == "unhindered"
    eventually(lambda: App(bridge).call("session.list")["items"][1]["status"] == "idle", 60)
    with stalled:
        text = ""
        while "id" not in (frame := json.loads(stalled.recv(60))):
            text += frame["params"].get("delta", "")
    assert text == "x" * (12 << 20) + words(20000)
