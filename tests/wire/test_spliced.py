import json
from base64 import b64encode

import pytest_twisted
from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.internet import reactor
from twisted.internet.defer import DeferredQueue

from xwbridge.wire.channel import Channel
from xwbridge.wire.internals.sockets import unsent_bytes
from xwbridge.wire.outbox import PIECE_BYTES
from xwbridge.wire.process import child_environment, launch
from xwbridge.wire.spliced import Base64, Spliced


class Recorder(Channel):
    def send(self, message):
        self.sent = message


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text(), st.binary()), max_size=4), st.text())
def test_it_reads_as_if_it_had_been_encoded_whole_each_time_it_is_sent(files, words):
    message = Spliced([words, *(Base64(content, prefix) for prefix, content in files), "\0"])
    expected = [words, *(prefix + b64encode(content).decode() for prefix, content in files), "\0"]
    for _ in range(2):
        message.send_to(channel := Recorder())
        assert (json.loads(channel.sent), len(channel.sent)) == (expected, message.size)


@pytest_twisted.ensureDeferred
async def test_a_file_is_encoded_only_as_a_child_takes_it_and_later_messages_wait(tmp_path):
    child, echoed = launch(reactor, ["cat"], child_environment(), tmp_path), DeferredQueue()
    child.receiver, content = echoed.put, bytes(range(251)) * 20_000
    Spliced({"data": Base64(content, "data:")}).send_to(child)
    child.send(b"later")
    assert unsent_bytes(child.transport.pipes[0]) < 2 * PIECE_BYTES

    assert json.loads(await echoed.get()) == {"data": "data:" + b64encode(content).decode()}
    assert await echoed.get() == b"later"
    child.close()
    await child.ended.wait()
