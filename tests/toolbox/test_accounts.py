"""An agent has an owner of its own. That gains its caller nothing, and leaves nothing behind."""

import select
import socket
import sqlite3
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support import eventually
from tests.support.htbp import allow, error_of, ok
from tests.toolbox.conftest import Bench
from xwbridge.web.uploads import MAX_UPLOADS_OF_OWNER

STORE = allow("system/store", "read", "write")


def begin_upload(client):
    grant = client.call("system/store/create_upload", contentType="text/plain")
    return urlsplit(grant["url"]).path, grant["headers"]


def upload(client):
    path, headers = begin_upload(client)
    return client.request("PUT", path, b"plum", **headers)


def test_its_feedback_and_votes_are_its_callers(bench, node):
    user = bench.user(allow(node), owner=node)
    turns = [bench.begin(bench.thread(user)) for _ in range(3)]
    entry = turns[0].agent.call(f"{node}/~feedback", title="Slow", detail="Very")
    views = [turn.agent.call(f"{node}/~feedback/{entry['id']}", vote="down") for turn in turns]

    assert (views[-1]["by"], views[-1]["score"]) == (node, -1)
    assert all(turn.finish()["success"] for turn in turns)


def test_its_uploads_use_its_callers_share(bench, node):
    user = bench.user(allow(node), STORE)
    turn = bench.begin(bench.thread(user))
    with ExitStack() as unfinished:
        for _ in range(MAX_UPLOADS_OF_OWNER):
            path, headers = begin_upload(user)
            [(name, token)] = headers.items()
            sender = unfinished.enter_context(socket.create_connection(("127.0.0.1", bench.daemon.port)))
            head = f"PUT {path} HTTP/1.1\r\nHost: h\r\n{name}: {token}\r\nContent-Length: 99999\r\n\r\n"
            sender.sendall(head.encode() + bytes(90_000))

        assert error_of(upload(user)) == (429, "rate_limited")
        assert error_of(upload(turn.agent)) == (429, "rate_limited")
    turn.finish()


@pytest.mark.slow
def test_its_delegated_tasks_use_its_callers_share(bench):
    user = bench.user()
    turn = bench.begin(thread := bench.thread(user, "lead"))
    order = {"prompt": "x" * (60 << 20), "waitSeconds": 0}
    for _ in range(4):
        ok(user.post("agents/lead/run", order | {"sessionId": thread.id}))

    assert error_of(turn.agent.post("agents/plain/run", order)) == (429, "rate_limited")
    thread.close()


def test_a_link_that_it_shares_leads_to_the_daemons_own_address(bench, node):
    turn = bench.begin(bench.thread(bench.user(allow(node), STORE)))
    link = turn.agent.call("system/store/share", uri=ok(upload(turn.agent))["uri"])["$ref"]

    assert link.startswith(f"{bench.daemon.url}/~store/shares/")
    turn.finish()


def test_its_objects_and_sessions_are_removed_with_its_session(tmp_path):
    bench = Bench(tmp_path)
    with bench.daemon as daemon:
        user = bench.user(STORE)
        turn = bench.begin(thread := bench.thread(user, "lead"))
        stored, kept = ok(upload(turn.agent)), ok(upload(user))
        link = urlsplit(turn.agent.call("system/store/share", uri=stored["uri"])["$ref"]).path
        directory = Path(turn.agent.call("agents/plain/run", prompt="hi")["remoteWorkingDirectory"])
        turn.finish()
        thread.close()
        assert user.get(link).body == b"plum"
        daemon.stop()
        with closing(sqlite3.connect(daemon.data_dir / "xwbridge.db")) as database, database:
            database.execute("update sessions set updated_at = updated_at - 2 * 86400")
        daemon.start()

        eventually(lambda: user.get(link).status == 404 and not directory.exists(), 15)
        assert user.call("system/store/list")["items"] == [kept]


@pytest.mark.slow
def test_its_unfinished_bodies_use_its_callers_share(bench, node):
    user = bench.user(allow(node))
    turn = bench.begin(bench.thread(user))
    with ExitStack() as unfinished:
        senders = []
        for client in (user, user, user, turn.agent, turn.agent, turn.agent):
            sender = unfinished.enter_context(socket.create_connection(("127.0.0.1", client.daemon.port)))
            head = f"POST /~search HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {client.key}\r\n"
            with suppress(ConnectionError):
                sender.sendall(f"{head}Content-Length: {60 << 20}\r\n\r\n".encode() + bytes(59 << 20))
            senders.append(sender)

        refused, _, _ = select.select(senders, [], [], 15)
        assert refused
        assert refused[0].recv(12) == b"HTTP/1.1 503"
    turn.finish()
