import json
import socket

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support.app import App, envelope
from tests.support.daemon import APP_KEY
from tests.support.htbp import Client, allow

CAPABILITIES = envelope("acp.capabilities", {})
LIMIT = 64 << 20


def head_only(daemon, *lines):
    """The answer to a POST whose body is never sent."""
    with socket.create_connection(("127.0.0.1", daemon.port), 20) as client:
        client.sendall("\r\n".join(["POST /acp/rpc HTTP/1.1", "Host: bridge", *lines, "", ""]).encode())
        return client.recv(4096).decode()


def test_the_root_is_open_and_old_provider_paths_are_gone(bridge):
    assert bridge.http("GET", "/", key=None).text == "xworkmate-bridge is running"
    for key in (None, APP_KEY):
        assert bridge.http("POST", "/acp-server/codex/acp/rpc", CAPABILITIES, key=key).status == 404


@pytest.mark.parametrize(
    "origin", ["https://xworkmate.svc.plus", "http://localhost:3000", "http://127.0.0.1"]
)
def test_allowed_origins_pass_on_both_transports(bridge, origin):
    reply = bridge.http("POST", "/acp/rpc", CAPABILITIES, headers={"Origin": origin})
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, origin)
    with App(bridge).socket(origin=origin) as client:
        client.send(json.dumps(CAPABILITIES))
        assert json.loads(client.recv())["ok"] is True


@pytest.mark.parametrize(
    "origin", ["https://xworkmate.svc.plus.example", "http://localhost.example:1", "null"]
)
def test_other_origins_are_refused_before_the_upgrade(bridge, origin):
    reply = bridge.http("POST", "/acp/rpc", CAPABILITIES, headers={"Origin": origin})
    assert (reply.status, reply.json["error"]["code"], reply.json["id"]) == (403, -32003, None)
    with pytest.raises(InvalidStatus, match="403"):
        App(bridge).socket(origin=origin)


def test_a_preflight_needs_no_key(bridge):
    reply = bridge.http("OPTIONS", "/acp/rpc", key=None, headers={"Origin": "https://xworkmate.svc.plus"})
    assert (reply.status, "Authorization" in reply.headers["Access-Control-Allow-Headers"]) == (204, True)


@pytest.mark.parametrize("key", [None, "wrong", APP_KEY[:-1]])
def test_a_bad_key_is_refused(bridge, key):
    reply = bridge.http("POST", "/acp/rpc", CAPABILITIES, key=key)
    assert (reply.status, reply.json["error"]["code"]) == (401, -32001)
    with pytest.raises(InvalidStatus, match="401"):
        App(bridge, key=key).socket()


def test_the_scheme_may_be_in_any_case(bridge):
    assert (
        bridge.http("GET", "/api/ping", key=None, headers={"Authorization": f"bearer  {APP_KEY}"}).status
        == 200
    )


def test_a_wrong_verb_is_refused(bridge):
    reply = bridge.http("GET", "/acp/rpc")
    assert (reply.status, reply.json["error"]["code"], reply.headers["Allow"]) == (405, -32600, "POST")
    assert bridge.http("GET", "/acp").status == 426


def test_key_and_size_are_judged_before_the_body_is_invited(bridge):
    assert head_only(bridge, "Content-Length: 1000", "Expect: 100-continue").startswith("HTTP/1.1 401")
    too_large = head_only(bridge, f"Authorization: Bearer {APP_KEY}", f"Content-Length: {LIMIT + 1}")
    assert (too_large[9:12], "64 MiB" in too_large) == ("413", True)


def test_a_chunked_body_is_counted(bridge):
    assert bridge.http("POST", "/acp/rpc", iter([b" " * (1 << 20)] * 65)).status == 413


def test_a_frame_over_the_limit_closes_the_socket_and_says_why(bridge):
    with App(bridge).socket() as client:
        client.socket.sendall(b"\x81\xff" + (LIMIT + 1).to_bytes(8) + b"mask")
        with pytest.raises(ConnectionClosed, match=r"1009.*64 MiB"):
            client.recv(20)


def test_disabling_a_key_closes_its_socket_and_its_stream(bridge):
    holder = Client(bridge).mint(allow("agents/**", "read", "call"))
    app = App(bridge, key=holder.key)
    turn = app.thread("first").send("STREAM 100 50")
    turn.until("delta")
    with app.socket() as client:
        Client(bridge).call("system/sk/update", id=holder.key_id, patch={"disabled": True})
        with pytest.raises(ConnectionClosed):
            client.recv(20)
    with pytest.raises((ConnectionError, StopIteration)):
        assert turn.response


@pytest.mark.parametrize(("patch", "status"), [({"disabled": True}, b"401"), ({"scopes": []}, b"404")])
def test_a_key_is_judged_again_when_its_body_ends(bridge, patch, status):
    holder = Client(bridge).mint(allow("system/status"))
    head = ["POST /system/status/get HTTP/1.1", "Host: bridge", "Content-Length: 2", "Expect: 100-continue"]
    with socket.create_connection(("127.0.0.1", bridge.port), 20) as client:
        client.sendall("\r\n".join([*head, f"Authorization: Bearer {holder.key}", "", ""]).encode())
        assert b"100 Continue" in client.recv(4096)
        Client(bridge).call("system/sk/update", id=holder.key_id, patch=patch)
        client.sendall(b"{}")
        assert client.recv(4096).split()[1] == status
