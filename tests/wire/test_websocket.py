"""Our WebSockets against the `websockets` package, which shares no framing code with Autobahn."""

import json
import random
import ssl
import threading
import time

import pytest
import pytest_twisted
from twisted.internet import reactor
from twisted.internet.defer import DeferredQueue
from websockets.frames import Frame, Opcode
from websockets.sync import client as sync
from websockets.sync.server import serve

from tests.support.app import App, envelope
from tests.support.certificates import self_signed
from tests.support.daemon import APP_KEY, Daemon
from xwbridge.wire.internals.sockets import unsent_bytes
from xwbridge.wire.websocket import FRAGMENT_BYTES, connect

LONG = random.Random(0).randbytes(8 << 20).hex().encode()


@pytest.fixture
def echo():
    """The URL of a server that sends back what it gets."""

    def handle(socket):
        for message in socket:
            socket.send(message)

    with serve(handle, "127.0.0.1", 0, max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


@pytest_twisted.ensureDeferred
async def test_a_long_message_waits_unframed_and_later_ones_keep_their_place(echo):
    socket, answers = await connect(reactor, echo), DeferredQueue()
    socket.receiver = answers.put
    messages = [b"first", LONG, b"short", LONG[: 2 * FRAGMENT_BYTES], LONG[: FRAGMENT_BYTES + 1]]
    for message in messages:
        socket.send(message)

    assert socket.congested
    assert unsent_bytes(socket.transport) < 2 * FRAGMENT_BYTES
    assert [await answers.get() for _ in messages] == messages
    await socket.when_writable()
    socket.close()
    await socket.closed.wait()


def test_a_request_may_be_cut_anywhere_and_have_a_ping_between_its_fragments(bridge):
    request = json.dumps(envelope("acp.capabilities", {}) | {"id": "流式" * 9}, ensure_ascii=False).encode()
    frames = [
        Frame(Opcode.TEXT, request[:31], fin=False),
        Frame(Opcode.PING, b"still there?"),
        Frame(Opcode.CONT, request[31:]),
    ]
    wire = b"".join(frame.serialize(mask=True) for frame in frames)
    with App(bridge).socket() as client:
        for start in range(0, len(wire), 7):
            client.socket.sendall(wire[start : start + 7])
            time.sleep(0.002)
        assert json.loads(client.recv(20))["id"] == "流式" * 9


def ask_for_a_long_answer_and_then_another(client):
    for name in (LONG.decode(), "next"):
        client.send(json.dumps(envelope("acp.capabilities", {}) | {"id": name}))
        assert json.loads(client.recv(20))["id"] == name


def test_a_long_answer_arrives_whole_and_the_socket_reads_on(bridge):
    with App(bridge).socket() as client:
        ask_for_a_long_answer_and_then_another(client)


def test_a_long_answer_arrives_whole_over_tls(tmp_path):
    pem, daemon = self_signed(tmp_path), Daemon(tmp_path)
    try:
        daemon.start(f"ssl:0:interface=127.0.0.1:privateKey={pem}")
        with sync.connect(
            f"wss://localhost:{daemon.port}/acp",
            ssl=ssl.create_default_context(cafile=pem),
            additional_headers={"Authorization": f"Bearer {APP_KEY}"},
            max_size=None,
            proxy=None,
        ) as client:
            ask_for_a_long_answer_and_then_another(client)
    finally:
        daemon.__exit__()
