import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from twisted.internet.task import Clock

from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.jsonrpc import Handler, NoAnswer, Peer, RpcError, ServingPeer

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
    assert (type(outcome(call)), clock.getDelayedCalls()) == (error, [])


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
