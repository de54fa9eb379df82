import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.link import GREETING_SECONDS, MAX_RETRY_SECONDS, Link


class Socket(Channel):
    def close(self):
        self.closed.fire("closed")


class Upstream:
    def __init__(self):
        self.clock, self.sockets, self.mood = Clock(), [], "ready"
        self.link = Link(self.clock, "Upstream", self.dial, self.greet)

    def dial(self):
        self.sockets.append(Socket())
        return self.sockets[-1]

    async def greet(self, socket):
        if self.mood == "silent":
            await Deferred()
        if self.mood == "rude":
            raise Disconnected("go away")
        return socket

    def run(self, seconds):
        self.clock.pump([0.1] * int(seconds * 10))


@pytest.fixture
def upstream():
    return Upstream()


def test_failed_greetings_back_off_and_leave_no_socket_open(upstream):
    upstream.mood = "rude"
    upstream.link.startService()
    upstream.run(120)

    assert upstream.link.problem == "go away"
    assert 5 < len(upstream.sockets) < 15
    assert all(socket.closed.fired for socket in upstream.sockets)
    upstream.mood = "ready"
    upstream.run(MAX_RETRY_SECONDS)
    assert (upstream.link.current, upstream.link.problem) == (upstream.sockets[-1], "")


def test_demand_cuts_the_back_off_short(upstream):
    upstream.mood = "rude"
    upstream.link.startService()
    upstream.run(120)
    upstream.mood, clients = "ready", []
    upstream.run(1.1)
    Deferred.fromCoroutine(upstream.link.ready()).addCallback(clients.append)
    upstream.clock.advance(0)

    assert clients == [upstream.sockets[-1]]


def test_a_silent_upstream_is_given_up_on(upstream):
    upstream.mood = "silent"
    upstream.link.startService()
    upstream.clock.advance(GREETING_SECONDS)
    assert ("did not answer" in upstream.link.problem, upstream.sockets[0].closed.fired) == (True, True)


def test_an_upstream_that_keeps_dying_is_not_hammered(upstream):
    upstream.link.startService()
    for _ in range(600):
        upstream.sockets[-1].close()
        upstream.clock.advance(0.1)
    assert len(upstream.sockets) < 15


@pytest.mark.parametrize("mood", ["ready", "silent", "rude"])
def test_stopping_closes_it_for_good(upstream, mood):
    upstream.mood = mood
    upstream.link.startService()
    stopped = upstream.link.stopService()
    upstream.run(60)
    assert (stopped.called, [socket.closed.fired for socket in upstream.sockets]) == (True, [True])
