import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from twisted.internet.task import Clock

from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.deadlines import deadlines_of
from xwbridge.wire.json import more_values_than
from xwbridge.wire.jsonrpc import Handler, Peer, RpcError, ServingPeer
from xwbridge.wire.pending import NoAnswer

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
FRAMES = st.dictionaries(
    st.sampled_from(["id", "method", "params", "result", "error"]), VALUES | st.just("echo")
)


class Recorder(Channel):
    def __init__(self):
        super().__init__()
        self.sent = []

    def send(self, message):
        self.sent.append(json.loads(message))


def peer_with_echo(kind=Peer):
    clock = Clock()
    return clock, kind(clock, Recorder(), {"echo": Handler(dict, lambda params, call: params)})


def outcome(deferred):
    seen = []
    deferred.addCallbacks(seen.append, lambda failure: seen.append(failure.value))
    return seen[0]


def test_the_other_sides_ids_do_not_collide_with_ours():
    _, peer = peer_with_echo()
    call = peer.call("ask", {}, str, 5)
    peer.receive(b'{"id": 1, "method": "echo", "params": {"a": 1}}')
    peer.receive(b'{"id": 1, "result": "answer"}')

    assert peer.channel.sent[1] == {"jsonrpc": "2.0", "id": 1, "result": {"a": 1}}
    assert outcome(call) == "answer"


@pytest.mark.parametrize(
    ("happen", "error"),
    [
        (lambda clock, peer: clock.advance(5), NoAnswer),
        (lambda clock, peer: peer.channel.closed.fire("gone"), Disconnected),
        (lambda clock, peer: peer.receive(b'{"id": 1, "error": "a bare string"}'), RpcError),
        (lambda clock, peer: peer.receive(b'{"id": 1, "result": 7}'), RpcError),
    ],
)
def test_a_call_always_ends(happen, error):
    clock, peer = peer_with_echo()
    call = peer.call("ask", {}, str, 5)
    happen(clock, peer)
    assert (type(outcome(call)), deadlines_of(clock)) == (error, {})


@given(st.text(st.characters() | st.sampled_from("\\ud\ud83d\ude00")))
def test_half_a_surrogate_pair_is_replaced_and_nothing_else(text):
    _, peer = peer_with_echo()
    peer.receive(json.dumps({"id": 0, "method": "echo", "params": {"text": text}}).encode())
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert peer.channel.sent[0]["result"] == {"text": expected}


@given(FRAMES.map(lambda frame: json.dumps(frame).encode()) | st.binary(max_size=30))
def test_no_input_breaks_a_server_or_draws_two_replies(message):
    _, peer = peer_with_echo(ServingPeer)
    peer.receive(message)
    assert len(peer.channel.sent) <= 1
    assert all(reply.get("error", {}).get("code") != -32603 for reply in peer.channel.sent)


@given(st.integers(-(2**70), 2**70) | st.text(st.characters(codec="utf-8")), st.integers(0, 3))
def test_a_request_draws_one_reply_with_its_own_id(request_id, indent):
    _, peer = peer_with_echo(ServingPeer)
    peer.receive(json.dumps({"params": {"a": 1}, "method": "echo", "id": request_id}, indent=indent).encode())
    assert peer.channel.sent == [{"jsonrpc": "2.0", "id": request_id, "result": {"a": 1}}]


@given(st.permutations(range(5)), st.lists(FRAMES, max_size=5))
def test_answers_in_any_order_and_among_any_noise_reach_their_own_calls(order, noise):
    _, peer = peer_with_echo()
    calls = [peer.call("ask", {}, int, 5) for _ in order]
    for frame in noise:
        if frame.get("id") not in range(1, 6) or frame.get("method") is not None:
            peer.receive(json.dumps(frame).encode())
    for number in order:
        peer.receive(b'{"id": %d, "result": %d}' % (number + 1, number))
    assert list(map(outcome, calls)) == list(range(5))


def values_in(value):
    """An empty array or object counts twice."""
    if isinstance(value, list | dict):
        return 1 + (sum(map(values_in, value.values() if isinstance(value, dict) else value)) or 1)
    return 1


@given(VALUES, st.text(',[{"\\'), st.integers(1, 12))
def test_values_are_counted_as_a_parser_would_and_not_inside_text(value, text, most):
    message = {text: [value, text]}
    assert bool(more_values_than(most).match(json.dumps(message).encode())) == (values_in(message) > most)


@pytest.mark.parametrize("length", [0, 21_830, 21_831, 21_832, 100_000])
def test_a_clients_bytes_that_are_not_utf8_are_refused_even_where_nothing_decodes_them(length):
    _, peer = peer_with_echo(ServingPeer)
    start = b'{"id":1,"method":"echo","unread":"' + "流".encode() * length
    peer.receive(start + b'"}')
    peer.receive(start + b'\xff"}')
    answer, refusal = peer.channel.sent
    assert answer["result"] == {}
    assert refusal["error"]["message"].endswith(f"byte {len(start)} is not UTF-8")


def test_very_long_params_are_read_after_a_pause_but_keep_their_place_and_their_checks():
    clock, peer = peer_with_echo(ServingPeer)
    long = "x" * (17 << 20)
    for number, params in enumerate([{"a": long}, {}, [long]]):
        peer.receive(json.dumps({"id": number, "method": "echo", "params": params}).encode())
    assert [answer["result"] for answer in peer.channel.sent] == [{"a": long}, {}]

    clock.advance(0.001)
    assert peer.channel.sent[2]["error"]["code"] == -32602


def test_very_long_params_also_keep_their_place_before_a_request_on_another_connection():
    (_, first), (_, second) = peer_with_echo(ServingPeer), peer_with_echo(ServingPeer)
    second.channel.sent = first.channel.sent
    for number, (peer, params) in enumerate([(first, {"a": "x" * (17 << 20)}), (second, {})]):
        peer.receive(json.dumps({"id": number, "method": "echo", "params": params}).encode())
    assert [answer["id"] for answer in first.channel.sent] == [0, 1]
