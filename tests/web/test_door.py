import json
import socket
from contextlib import ExitStack

import pytest
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport
from websockets.exceptions import InvalidStatus

from tests.support import eventually
from tests.support.app import App, envelope
from tests.support.daemon import ADMIN_KEY, Daemon
from xwbridge.web.door import MAX_STRANGERS, Door, Full, Visit

CAPABILITIES = envelope("acp.capabilities", {})


def arrive(door, count=1, owner=None, *, answered=False):
    visits = [Visit(StringTransport(), None) for _ in range(count)]
    for visit in visits:
        door.enter(visit)
        if owner:
            door.seat(visit, owner)
        if answered:
            door.wait(visit, has_shown_key=True)
    return visits


def dropped(visits):
    return [visit for visit in visits if visit.transport.disconnected]


def test_a_flood_of_strangers_displaces_only_the_oldest_strangers():
    door = Door(Clock(), 16)
    known = arrive(door, 4, "app") + arrive(door, 4, "app", answered=True)
    flood = arrive(door, 20)
    assert dropped(known + flood) == flood[:12]


def test_idle_connections_give_way_to_newcomers():
    door = Door(Clock(), 16)
    idle, newcomers = arrive(door, 16, "app", answered=True), arrive(door, 2)
    assert dropped(idle + newcomers) == idle[:2]


def test_strangers_are_bounded_however_many_descriptors_there_are():
    flood = arrive(Door(Clock(), 1_000_000), MAX_STRANGERS + 1)
    assert dropped(flood) == flood[:1]


def test_owners_together_leave_room_for_a_refusal_to_be_heard():
    door = Door(Clock(), 16)
    seated = arrive(door, 7, "one") + arrive(door, 7, "two")
    with pytest.raises(Full, match=r"At most 14 open requests and sockets$"):
        arrive(door, 1, "three")
    assert dropped(seated + arrive(door, 20)[-2:]) == []


class Cramped(Daemon):
    """It may raise its limit to 256 descriptors: 192 connections, and 144 seats for an owner."""

    def command(self, listen=None):
        return ["prlimit", "--nofile=128:256", *super().command(listen)]


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    with Cramped(tmp_path_factory.mktemp("cramped")) as daemon:
        yield daemon


@pytest.mark.parametrize("rest", [b"", b"Transfer-Encoding: chunked\r\n\r\n"])
def test_more_slow_strangers_than_descriptors_keep_no_client_out(cramped, rest):
    with ExitStack() as stack:
        client = stack.enter_context(App(cramped).socket())
        for _ in range(40):
            for _ in range(10):
                stranger = stack.enter_context(socket.create_connection(("127.0.0.1", cramped.port)))
                stranger.sendall(b"GET / HTTP/1.1\r\nHost: bridge\r\n" + rest)
            assert cramped.http("POST", "/acp/rpc", CAPABILITIES).status == 200
            assert cramped.http("GET", "/livez", key=None).status == 200
        client.send(json.dumps(CAPABILITIES))
        assert json.loads(client.recv(20))["ok"]
    assert "EMFILE" not in cramped.log


def test_one_owner_cannot_take_every_seat_and_gets_them_back(cramped):
    with ExitStack() as stack:
        for _ in range(144):
            stack.enter_context(App(cramped).socket())
        with pytest.raises(InvalidStatus, match="503") as refusal:
            App(cramped).socket()
        assert b"At most 144 open requests and sockets for each owner" in refusal.value.response.body
        assert cramped.http("POST", "/acp/rpc", CAPABILITIES, key=ADMIN_KEY).status == 200
    eventually(lambda: cramped.http("POST", "/acp/rpc", CAPABILITIES).status == 200)
