"""One owner cannot take it all, and neither can a stranger. Another owner is served meanwhile."""

import http.client
import json
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from tests.support import eventually
from tests.support.app import App, envelope
from tests.support.htbp import Client, allow, error_of, http_tool, ok
from tests.support.upstream import Upstream

pytestmark = [pytest.mark.slow, pytest.mark.timeout(200)]

MIB = 1 << 20


@pytest.fixture
def admin(capped):
    return Client(capped)


def app_of(admin, owner):
    return App(admin.daemon, key=admin.mint(allow("agents/**"), owner=owner).key)


def accepted(exchange):
    exchange.until("status")
    return exchange


def test_turns_in_one_session(admin):
    thread = app_of(admin, "user:queue").thread("agent")
    waiting = [accepted(thread.send("WAIT /nowhere")) for _ in range(17)]
    refused = thread.say("SAY more")
    assert (refused["code"], "16 turns" in refused["error"]) == ("SESSION_QUEUE_FULL", True)
    thread.cancel()
    assert {turn.result["status"] for turn in waiting} == {"cancelled"}


def test_turns_of_one_owner(admin):
    greedy = app_of(admin, "user:many")
    threads = [greedy.thread("agent") for _ in range(128)]
    with greedy.socket(max_queue=None) as line:
        for number, thread in enumerate([*threads * 16, greedy.thread("agent")]):
            params = {"sessionId": thread.id, "taskPrompt": "WAIT /nowhere"}
            line.send(json.dumps(envelope("session.start", params, number)))
        answer = next(frame for frame in map(json.loads, line) if "id" in frame)
        assert "2048 open requests" in answer["error"]["message"]

    refused = greedy.thread("agent").say("SAY more")
    assert (refused["code"], "2048 unfinished turns" in refused["error"]) == ("BRIDGE_BUSY", True)
    other = accepted(App(admin.daemon).thread("agent").send("SAY served"))
    for thread in threads:
        thread.cancel()
    assert other.result["output"] == "served"
    assert greedy.thread("agent").say("SAY again")["output"] == "again"


def test_open_requests_of_one_owner(admin):
    greedy = app_of(admin, "user:watching")
    thread = greedy.thread("agent")
    turn = accepted(thread.send("WAIT /nowhere"))
    attach = json.dumps(envelope("session.attach", {"sessionId": thread.id, "afterSeq": 99}))
    with ExitStack() as stack:
        for _ in range(4):
            line = stack.enter_context(greedy.socket())
            for _ in range(2048):
                line.send(attach)
            assert line.ping().wait(60)
        assert "8192 open requests" in thread.request("session.get").error["message"]
        assert App(admin.daemon).thread("agent").say("SAY served")["success"]
    eventually(lambda: "result" in thread.request("session.cancel").response)
    assert turn.result["status"] == "cancelled"


def test_prompts_of_one_owner(admin):
    thread, prompt = app_of(admin, "user:large").thread("agent"), "x" * (20 * MIB)
    waiting = [accepted(thread.send(words)) for words in ["WAIT /nowhere", *[prompt] * 12]]
    refused = thread.say(prompt)
    assert (refused["code"], "256 MiB" in refused["error"]) == ("BRIDGE_BUSY", True)
    assert App(admin.daemon).thread("agent").say(f"{prompt}\nSAY served")["output"] == "served"
    thread.cancel()
    assert {turn.result["status"] for turn in waiting} == {"cancelled"}


def test_a_free_place_in_an_agent_goes_to_the_owner_with_the_fewest(admin, tmp_path):
    greedy = app_of(admin, "user:first")
    threads = [greedy.thread("agent") for _ in range(8)]
    running = [thread.send("WAIT /nowhere") for thread in threads[:4]]
    for turn in running:
        turn.until("delta")
    for thread in threads[4:]:
        accepted(thread.send("WAIT /nowhere"))
    other = accepted(App(admin.daemon).thread("agent").send("SAY served"))
    # The first place may come free before the other's turn has a workspace and stands in line.
    threads[0].cancel()
    assert running[0].result["status"] == "cancelled"
    threads[1].cancel()
    assert other.result["output"] == "served"
    for thread in reversed(threads):
        thread.cancel()


def test_calls_of_one_owner(admin):
    release = threading.Event()
    with (
        Upstream({"/hold": lambda request: release.wait(100)}) as upstream,
        ThreadPoolExecutor(13) as callers,
    ):
        admin.mount(
            "slow", "http", endpoint=upstream.url, tools=[http_tool("hold", "/hold"), http_tool("echo")]
        )
        greedy, padded = admin.mint(allow("slow/**"), owner="user:calls"), b"{}" + b" " * (20 * MIB)
        held = []
        for _ in range(12):
            held.append(callers.submit(greedy.post, "slow/hold", padded))
            eventually(lambda: len(upstream.seen) == len(held))
        refused = greedy.post("slow/echo", padded)
        ok(admin.post("slow/echo", padded))
        release.set()
        assert (error_of(refused), refused.json["retryable"]) == ((429, "rate_limited"), True)
        assert "256 MiB" in refused.json["message"]
        assert [ok(call.result()) for call in held] == [True] * 12
        ok(greedy.post("slow/echo", padded))


def test_wrong_keys_lock_nobody_out_and_leave_only_a_count(admin):
    def traces():
        return admin.daemon.log, admin.call("system/audit/list", outcome="permission_denied")["items"]

    def count():
        samples = admin.get("metrics").text.splitlines()
        return sum(float(line.split()[1]) for line in samples if line.startswith("xwbridge_unauthenticated"))

    def guess(guesser):
        with closing(http.client.HTTPConnection("127.0.0.1", admin.daemon.port)) as connection:
            for number in range(500):
                headers = {"Authorization": f"Bearer tbk_{guesser}-{number}", "X-Forwarded-For": "192.0.2.1"}
                connection.request(
                    "POST", ("/acp/rpc", "/system/sk/write", "/~mcp")[number % 3], None, headers
                )
                with connection.getresponse() as response:
                    assert (response.status, b"valid key" in response.read()) == (401, True)

    before, counted = traces(), count()
    with ThreadPoolExecutor(8) as guessers:
        guessing = guessers.map(guess, range(8))
        for _ in range(20):
            ok(admin.get("~help", **{"X-Forwarded-For": "192.0.2.1"}))
        list(guessing)
    ok(admin.get("~help", **{"X-Forwarded-For": "192.0.2.1"}))
    assert (traces(), count()) == (before, counted + 4000)


def connect(stack, client, path, length):
    """A connection on which the head of a POST has been sent."""
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", client.daemon.port), timeout=60))
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {client.key}\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode())
    return connection


def test_unfinished_bodies_of_one_owner(admin):
    greedy = admin.mint(allow("**"), owner="user:bodies")
    with ExitStack() as stack:
        connections = [connect(stack, greedy, "/~search", 60 * MIB) for _ in range(24)]
        for connection in connections:
            connection.sendall(bytes(50 * MIB))
        refused = select.select(connections, [], [], 0)[0]
        assert len(refused) >= 18
        assert all(b"connections may hold 256 MiB" in connection.recv(9999) for connection in refused)
        ok(admin.post("~search", b'{"query": "served"}' + b" " * (50 * MIB)))


def test_unfinished_messages_of_one_owner(admin):
    greedy = app_of(admin, "user:messages")
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(greedy.socket(close_timeout=0.1, ping_interval=None)) for _ in range(24)
        ]
        for each in sockets:
            with suppress(OSError):  # A text frame of 60 MiB, masked with zeros, and most of its payload.
                each.socket.sendall(b"\x81\xff" + (60 * MIB).to_bytes(8) + bytes(4 + 50 * MIB))
        eventually(lambda: sum("may hold 256 MiB" in (each.close_reason or "") for each in sockets) >= 18)


@pytest.fixture
def long_answer(admin):
    """A client, and its request for 10 MiB of text or more."""
    greedy = app_of(admin, "user:answers")
    thread = greedy.thread("agent")
    assert thread.say("HUGE 10")["success"]
    return greedy, json.dumps(envelope("session.get", {"sessionId": thread.id}))


def test_unread_responses_of_one_owner(admin, long_answer):
    greedy, request = long_answer
    with ExitStack() as stack:
        for _ in range(120):
            (connection := connect(stack, greedy, "/acp/rpc", len(request))).sendall(request.encode())
            assert select.select([connection], [], [], 60)[0]
    assert "An answer was cut off: One owner's connections may hold 256 MiB" in admin.daemon.log


def test_unread_messages_of_one_owner(admin, long_answer):
    greedy, request = long_answer
    with greedy.socket(max_queue=1, close_timeout=0.1) as unread:
        unread.socket.sendall(Frame(Opcode.TEXT, request.encode()).serialize(mask=True) * 120)
        # This one is answered after them.
        assert greedy.call("session.get", **json.loads(request)["params"])["turns"]
        with pytest.raises(ConnectionClosed):
            [unread.recv(60) for _ in range(120)]
