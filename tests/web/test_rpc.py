import json

import pytest

from tests.support.app import App, envelope

BAD = [
    (b"{not json", -32700, "Parse error"),
    (b"[" * 100_000, -32600, "Expected `object`"),
    (b'{"id": 1, "method": "x", "params": ' + b"[" * 100_000, -32700, "nested too deeply"),
    (b'{"id": 1}', -32600, "`method`"),
    (b'{"id": 1, "method": 7}', -32600, "$.method"),
    (b'{"id": 1, "method": "nope"}', -32601, "nope"),
    (b'{"id": 1, "method": "session.start", "params": {}}', -32602, "sessionId"),
    (b'{"id": 1, "method": "session.start", "params": {"sessionId": "s"}}', -32602, "taskPrompt"),
    (
        b'{"id": 1, "method": "session.start", "params": {"sessionId": "s", "taskPrompt": 7}}',
        -32602,
        "$.taskPrompt",
    ),
    (
        b'{"id": 1, "method": "session.attach", "params": {"sessionId": "s", "afterSeq": -1}}',
        -32602,
        "$.afterSeq",
    ),
]


def test_bad_frames_get_the_right_error_and_the_socket_stays_usable(bridge):
    with App(bridge).socket() as socket:
        for frame, code, cause in BAD:
            socket.send(frame, text=True)
            reply = json.loads(socket.recv())
            assert (reply["ok"], reply["error"]["code"], cause in reply["error"]["message"]) == (
                False,
                code,
                True,
            )
        socket.send(json.dumps(envelope("acp.capabilities", None, 0)))
        assert json.loads(socket.recv())["id"] == 0


@pytest.mark.parametrize(("body", "code", "cause"), BAD, ids=range(len(BAD)))
def test_bad_bodies_get_the_right_error(bridge, body, code, cause):
    reply = bridge.http("POST", "/acp/rpc", body)
    assert reply.status == (400 if code in (-32700, -32600) else 200)
    assert (reply.json["error"]["code"], cause in reply.json["error"]["message"]) == (code, True)


def test_a_post_without_an_id_is_refused_rather_than_left_hanging(bridge):
    reply = bridge.http("POST", "/acp/rpc", {"method": "acp.capabilities"}, timeout=10)
    assert (reply.status, "`id`" in reply.json["error"]["message"]) == (400, True)


def test_a_body_with_a_byte_order_mark_is_read(bridge):
    body = json.dumps(envelope("acp.capabilities", {})).encode("utf-8-sig")
    assert bridge.http("POST", "/acp/rpc", body).json["ok"] is True


def test_a_stream_opens_at_once_and_ends_cleanly(bridge, tmp_path):
    body = envelope("session.start", {"sessionId": tmp_path.name, "taskPrompt": f"WAIT {tmp_path / 'go'}"})
    with bridge.open("POST", "/acp/rpc", body, headers={"Accept": "text/event-stream"}) as response:
        assert response.headers["Content-Type"] == "text/event-stream"
        (tmp_path / "go").touch()
        *events, done, end = response.read().split(b"\n\n")

    assert (done, end) == (b"data: [DONE]", b"")
    assert json.loads(events[-1].removeprefix(b"data: "))["result"]["output"] == "waiting done"


@pytest.mark.slow
def test_a_silent_stream_is_kept_alive(bridge, tmp_path):
    body = envelope("session.start", {"sessionId": tmp_path.name, "taskPrompt": f"WAIT {tmp_path / 'go'}"})
    with bridge.open("POST", "/acp/rpc", body, headers={"Accept": "text/event-stream"}) as response:
        frames = (json.loads(line[5:]) for line in response if line.startswith(b"data:"))
        beat = next(frame for frame in frames if frame["method"] != "session.update")
    (tmp_path / "go").touch()
    assert (beat["method"], beat["params"]) == ("xworkmate.bridge.keepalive", {"intervalMs": 20_000})
