"""What we assume of Twisted's socket transport. tests/web pins the HTTP and WebSocket assumptions."""

import socket

import pytest
import pytest_twisted
from twisted.internet import reactor
from twisted.internet.defer import Deferred, DeferredQueue
from twisted.internet.protocol import Factory, Protocol
from twisted.internet.task import Clock, deferLater

from xwbridge.storage.blobs_local import CHUNK_BYTES
from xwbridge.wire.internals.sockets import soon_on, unsent_bytes, write_promptly
from xwbridge.wire.outbox import PIECE_BYTES
from xwbridge.wire.process import child_environment, launch
from xwbridge.wire.stall import STALL_SECONDS, SocketChannel

MUCH = 8 << 20


@pytest.fixture
def pair():
    """Our transport, and the socket at its other end."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    theirs.setblocking(False)
    with ours, theirs:
        transport = reactor.adoptStreamConnection(
            ours.fileno(), socket.AF_UNIX, Factory.forProtocol(Protocol)
        )
        ours.close()
        write_promptly(transport)
        yield transport, theirs
        transport.abortConnection()


async def read_to_end(theirs):
    received = b""
    while True:
        await deferLater(reactor, 0)
        try:
            if not (chunk := theirs.recv(1 << 20)):
                return received
            received += chunk
        except BlockingIOError:
            pass


@pytest_twisted.ensureDeferred
async def test_more_than_the_socket_takes_arrives_whole_before_the_close(pair):
    transport, theirs = pair
    transport.write(b"a" * MUCH)
    await deferLater(reactor, 0.01)
    assert 0 < unsent_bytes(transport) < MUCH
    transport.write(b"z")
    transport.loseConnection()

    assert await read_to_end(theirs) == b"a" * MUCH + b"z"


@pytest_twisted.ensureDeferred
async def test_f9_a_slow_reader_is_kept_and_one_that_stops_is_dropped(pair):
    (transport, theirs), clock = pair, Clock()
    transport.registerProducer(channel := SocketChannel(clock, transport), True)
    transport.write(b"a" * MUCH)
    await deferLater(reactor, 0.01)
    theirs.recv(1 << 20)
    channel.written += MUCH
    transport.write(b"b" * MUCH)
    await deferLater(reactor, 0.01)

    clock.advance(STALL_SECONDS)
    await deferLater(reactor, 0.01)
    assert (channel.congested, transport.connected) == (True, True)
    clock.advance(STALL_SECONDS)
    await deferLater(reactor, 0.01)
    assert not transport.connected


@pytest_twisted.ensureDeferred
async def test_the_writes_of_one_pass_leave_together_without_polling(pair):
    transport, theirs = pair
    transport.write(b"a")
    transport.writeSequence([b"b", b"c"])
    assert transport not in reactor.getWriters()
    await deferLater(reactor, 0.01)
    assert (theirs.recv(10), unsent_bytes(transport)) == (b"abc", 0)


def test_a_whole_body_leaves_at_once_behind_its_head_and_a_producers_piece_waits_for_the_pass(pair):
    transport, theirs = pair
    transport.write(b"head")
    transport.write(piece := b"a" * max(PIECE_BYTES, CHUNK_BYTES))
    assert unsent_bytes(transport) == 4 + len(piece)
    transport.write(b"b" * MUCH)
    assert theirs.recv(5) == b"heada"


@pytest_twisted.ensureDeferred
async def test_nothing_is_sent_after_an_abort(pair):
    transport, theirs = pair
    transport.write(b"a")
    transport.abortConnection()
    assert await read_to_end(theirs) == b""


@pytest_twisted.ensureDeferred
async def test_a_write_that_fails_ends_the_connection(pair):
    transport, theirs = pair
    transport.pauseProducing()
    theirs.close()
    transport.write(b"a")
    await deferLater(reactor, 0.01)
    assert not transport.connected


@pytest_twisted.ensureDeferred
async def test_a_childs_pipes_carry_more_than_they_hold_in_order(tmp_path):
    child, echoed = launch(reactor, ["cat"], child_environment(), tmp_path), DeferredQueue()
    child.receiver, messages = echoed.put, [b"first", b"a" * MUCH, b"last"]
    child.send(b"small")
    assert child.transport.pipes[0] not in reactor.getWriters()
    assert await echoed.get() == b"small"
    for message in messages:
        child.send(message)

    assert [await echoed.get() for _ in messages] == messages
    child.close()
    await child.ended.wait()


@pytest_twisted.ensureDeferred
async def test_what_is_to_run_soon_runs_in_order_and_its_timers_and_writes_are_not_overslept(pair):
    def last():
        transport.write(b"written")
        reactor.callLater(0.001, lambda: done.callback(theirs.recv(100)))

    (transport, theirs), soon, done, steps = pair, soon_on(reactor), Deferred(), []
    soon(lambda: soon(last))
    soon(lambda: steps.append(unsent_bytes(transport)))
    assert not steps
    assert (await done, steps) == (b"written", [0])
