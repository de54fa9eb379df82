"""Our WebSockets against the `websockets` package, which shares no framing code with Autobahn."""

import json
import random
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from socket import create_connection, create_server

import pytest
import pytest_twisted
from twisted.internet import reactor
from twisted.internet.defer import DeferredQueue
from twisted.internet.endpoints import TCP4ClientEndpoint
from twisted.internet.task import LoopingCall, deferLater
from websockets.frames import Frame, Opcode
from websockets.server import ServerProtocol
from websockets.sync import client as sync
from websockets.sync.server import serve

from tests.support.app import App, envelope
from tests.support.certificates import self_signed
from tests.support.daemon import APP_KEY, Daemon
from xwbridge.wire import websocket
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.internals import websocket as internals
from xwbridge.wire.internals.sockets import unsent_bytes
from xwbridge.wire.outbox import PIECE_BYTES
from xwbridge.wire.websocket import connect

LONG = random.Random(0).randbytes(8 << 20).hex().encode()


@contextmanager
def echoing(tls=None):
    """The URL of a server that sends back what it gets."""

    def handle(socket):
        for message in socket:
            socket.send(message)

    with serve(handle, "127.0.0.1", 0, max_size=None, ssl=tls) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{'wss://localhost' if tls else 'ws://127.0.0.1'}:{server.socket.getsockname()[1]}"


@pytest.fixture
def echo():
    with echoing() as url:
        yield url


@pytest.fixture
def tls_echo(tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem := self_signed(tmp_path))
    with echoing(tls) as url:
        yield url, pem


@pytest_twisted.async_yield_fixture()
async def mute(monkeypatch):
    """Opens our WebSocket to a server that does no more than the handshake, and gives both ends."""
    monkeypatch.setattr(internals, "HANG_UP_SECONDS", 0.3, raising=False)
    monkeypatch.setattr(websocket, "PING_SECONDS", 0.2)

    def accept():
        theirs, server = stack.enter_context(listener.accept()[0]), ServerProtocol()
        server.receive_data(theirs.recv(4096))
        server.send_response(server.accept(*server.events_received()))
        theirs.sendall(*server.data_to_send())
        return theirs

    async def dial(*, pings=False):
        accepted = stack.enter_context(ThreadPoolExecutor()).submit(accept)
        ours = await connect(reactor, f"ws://127.0.0.1:{listener.getsockname()[1]}", pings=pings)
        stack.callback(ours.transport.abortConnection)
        return ours, accepted.result()

    with create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        yield dial


@pytest_twisted.ensureDeferred
async def test_a_long_message_waits_unframed_and_later_ones_keep_their_place(echo):
    socket, answers = await connect(reactor, echo), DeferredQueue()
    socket.receiver = answers.put
    messages = [b"first", LONG, b"short", LONG[: 2 * PIECE_BYTES], LONG[: PIECE_BYTES + 1]]
    for message in messages:
        socket.send(message)

    assert socket.congested
    assert unsent_bytes(socket.transport) < 2 * PIECE_BYTES
    assert [await answers.get() for _ in messages] == messages
    await socket.when_writable()
    socket.close()
    await socket.closed.wait()


@pytest_twisted.ensureDeferred
async def test_under_tls_the_end_of_a_long_message_does_not_lift_back_pressure(tls_echo, monkeypatch):
    url, pem = tls_echo
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    socket = await connect(reactor, url)
    socket.send(LONG[: PIECE_BYTES * 3 // 2])
    await socket.when_writable()
    socket.send(LONG[:PIECE_BYTES])
    congested = socket.congested
    socket.close()
    await socket.closed.wait()
    assert congested


@pytest_twisted.ensureDeferred
async def test_an_untrusted_certificate_is_named(tls_echo):
    with pytest.raises(Disconnected, match="certificate is not trusted"):
        await connect(reactor, tls_echo[0])


@pytest_twisted.ensureDeferred
async def test_bytes_that_are_not_utf8_do_not_end_the_socket(echo):
    socket, answers = await connect(reactor, echo), DeferredQueue()
    socket.receiver = answers.put
    socket.closed.listen(answers.put)
    socket.send("流".encode() + b"\xff")
    assert await answers.get() == "流\ufffd".encode()
    socket.close()
    await socket.closed.wait()


@pytest_twisted.ensureDeferred
async def test_a_server_that_says_goodbye_and_stays_is_left(mute):
    ours, theirs = await mute()
    theirs.sendall(Frame(Opcode.CLOSE, (4001).to_bytes(2)).serialize(mask=False))
    await ours.closed.wait().addTimeout(10, reactor)
    assert ours.close_code == 4001


@pytest_twisted.ensureDeferred
async def test_nothing_is_received_once_we_have_closed(mute):
    (ours, theirs), received = await mute(), []
    ours.receiver = received.append
    ours.close()
    theirs.sendall(Frame(Opcode.TEXT, b"late").serialize(mask=False))
    await ours.closed.wait()
    assert received == []


@pytest_twisted.ensureDeferred
async def test_an_overlong_ping_is_not_kept(mute):
    ours, theirs = await mute()
    theirs.sendall(b"\x89\x7f" + (1 << 40).to_bytes(8) + bytes(30_000))
    await ours.closed.wait()
    assert ours._protocol.control_frame_data == []


@pytest_twisted.ensureDeferred
async def test_an_unanswered_ping_counts_only_when_no_backlog_is_ahead_of_it(mute):
    (idle, _), (sending, _) = await mute(pings=True), await mute(pings=True)
    sending.send(LONG)
    await idle.closed.wait().addTimeout(10, reactor)
    await deferLater(reactor, 1)
    assert not sending.closed.fired


@pytest_twisted.ensureDeferred
async def test_a_server_in_the_middle_of_a_long_frame_need_not_answer_a_ping(mute, monkeypatch):
    monkeypatch.setattr(websocket, "PING_SECONDS", 1.5)  # Autobahn rounds down to a whole second.
    (idle, _), (hearing, theirs) = await mute(pings=True), await mute(pings=True)
    theirs.sendall(b"\x81\x7e\xff\xff")
    (trickle := LoopingCall(theirs.sendall, b"x")).start(0.02)
    await idle.closed.wait().addTimeout(10, reactor)
    await deferLater(reactor, 1)
    trickle.stop()
    assert not hearing.closed.fired


@pytest_twisted.ensureDeferred
async def test_an_ipv6_host_is_named_in_brackets_and_an_endless_answer_is_cut_off(monkeypatch):
    def babble():
        with listener.accept()[0] as theirs, suppress(ConnectionError):
            heads.append(theirs.recv(4096))
            theirs.sendall(b"HTTP/1.1 101 " + LONG)
            heads.append("all of it was read")

    with create_server(("127.0.0.1", 0)) as listener:
        heads, nearby = [], TCP4ClientEndpoint(reactor, *listener.getsockname())
        monkeypatch.setattr(websocket, "endpoint_for", lambda *address: nearby)
        (server := threading.Thread(target=babble)).start()
        with pytest.raises(Disconnected):
            await connect(reactor, "ws://[::1]:81/")
        server.join()
    assert (b"\r\nHost: [::1]:81\r\n" in heads[0], heads[1:]) == (True, [])


def upgrade_request(version=13):
    return (
        f"GET /acp HTTP/1.1\r\nHost: bridge\r\nAuthorization: Bearer {APP_KEY}\r\nUpgrade: websocket\r\n"
        f"Connection: Upgrade\r\nSec-WebSocket-Key: {'A' * 22}==\r\nSec-WebSocket-Version: {version}\r\n\r\n"
    ).encode()


@pytest.mark.parametrize("padding", [0, 200_000])
def test_a_request_right_behind_the_handshake_is_answered(bridge, padding):
    request = json.dumps(envelope("acp.capabilities", {}, "early")).encode() + b" " * padding
    with create_connection(("127.0.0.1", bridge.port), 20) as client:
        client.sendall(upgrade_request() + Frame(Opcode.TEXT, request).serialize(mask=True))
        received = b""
        while b'"id":"early"' not in received:
            received += (chunk := client.recv(4096))
            assert chunk, received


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


@pytest.mark.slow
def test_a_client_that_stays_after_its_socket_has_ended_is_dropped_even_under_tls(tmp_path):
    pem, daemon = self_signed(tmp_path), Daemon(tmp_path)
    goodbye = Frame(Opcode.CLOSE, b"").serialize(mask=True)
    with ExitStack() as stack:
        stack.push(daemon).start(f"ssl:0:interface=127.0.0.1:privateKey={pem}")
        for sent in (upgrade_request() + goodbye, upgrade_request(version=99)):
            plain = create_connection(("127.0.0.1", daemon.port), 20)
            with plain.dup() as beneath:
                tls = ssl.create_default_context(cafile=pem)
                stack.enter_context(tls.wrap_socket(plain, server_hostname="localhost")).sendall(sent)
                with suppress(ConnectionResetError):
                    while beneath.recv(4096):
                        pass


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


@pytest_twisted.ensureDeferred
async def test_messages_arrive_whole_however_reads_and_fragments_cut_them(mute):
    (ours, theirs), received = await mute(), DeferredQueue()
    ours.receiver = received.put
    frames = [
        Frame(Opcode.TEXT, b"whole"),
        Frame(Opcode.TEXT, b""),
        Frame(Opcode.TEXT, b"in ", fin=False),
        Frame(Opcode.PING, b"between"),
        Frame(Opcode.CONT, b"two"),
        Frame(Opcode.TEXT, b"x" * 3000),
    ]
    stream = b"".join(frame.serialize(mask=False) for frame in frames)
    for cut in (*range(40), len(stream) - 1):
        for part in (stream[:cut], stream[cut:]):
            theirs.sendall(part)
            await deferLater(reactor, 0.001)
        assert [await received.get() for _ in range(4)] == [b"whole", b"", b"in two", b"x" * 3000]
