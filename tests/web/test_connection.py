"""A real site on real sockets, with a clock of its own."""

import socket
from types import SimpleNamespace

import pytest
from pytest_twisted import async_yield_fixture, ensureDeferred
from twisted.internet import reactor
from twisted.internet.task import Clock, deferLater

from xwbridge.access.keys import Key
from xwbridge.web.connection import LINGER_SECONDS
from xwbridge.web.door import MIN_BYTES_PER_SECOND, WAIT_SECONDS
from xwbridge.web.origins import Origins
from xwbridge.web.site import Resource, Site
from xwbridge.wire.waiting import Latch

POST = b"POST / HTTP/1.1\r\nHost: bridge\r\nAuthorization: Bearer key\r\n"
LONG = 32 << 20


class Echo(Resource):
    def __init__(self):
        super().__init__()
        self.served = 0

    def render(self, request):
        self.served += 1
        if request.path == b"/where":
            return b"<%b%b>" % (request.own_origin.encode(), request.uri)
        return b"x" * LONG if request.path == b"/long" else b"<%b>" % request.body

    def error_body(self, refusal):
        return refusal.message.encode()


class Client:
    def __init__(self, port, clock, resource):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setblocking(False)
        self.clock, self.resource = clock, resource
        self.received, self.closed = bytearray(), False

    async def send(self, data, then_wait=0):
        """Returns when the site has read it, and its clock has moved on."""
        self.socket.sendall(data)
        await deferLater(reactor, 0.01)
        await deferLater(reactor, 0)
        self.clock.pump([1] * then_wait)

    async def read(self, until):
        while not until() and not self.closed:
            try:
                self.received += (chunk := self.socket.recv(1 << 20))
                self.closed = not chunk
            except BlockingIOError:
                await deferLater(reactor, 0.002)
            except ConnectionResetError:
                self.closed = True
        return self.received

    async def expect(self, text):
        assert text in await self.read(lambda: text in self.received)

    async def read_to_end(self):
        return await self.read(lambda: False)


@async_yield_fixture()
async def client():
    clock, echo, key = Clock(), Echo(), Key("id", "owner")
    keyring = SimpleNamespace(confirmed=True, authenticate=lambda _: key, when_changed=lambda _: Latch())
    port = reactor.listenTCP(0, Site(clock, {}, echo, keyring, Origins(None, ""), ""), interface="127.0.0.1")
    client = Client(port.getHost().port, clock, echo)
    await client.send(b"")
    with client.socket:
        yield client
    await port.stopListening()


@ensureDeferred
async def test_a_silent_connection_is_closed(client):
    await client.send(b"", WAIT_SECONDS)
    assert await client.read_to_end() == b""


@ensureDeferred
async def test_each_request_renews_the_wait_for_the_next(client):
    for body in (b"a", b"b", b"c"):
        await client.send(POST + b"Content-Length: 1\r\n\r\n" + body, WAIT_SECONDS - 1)
        await client.expect(b"<%b>" % body)
    client.clock.advance(1)
    assert (await client.read_to_end()).endswith(b"<c>")


@ensureDeferred
async def test_a_dripped_head_gains_no_time(client):
    for piece in (POST, b"A: b", b"c"):
        await client.send(piece, WAIT_SECONDS // 3)
    await client.expect(b"within 60 s")
    client.clock.advance(LINGER_SECONDS)
    assert (await client.read_to_end()).startswith(b"HTTP/1.1 408")


@ensureDeferred
async def test_a_dripped_body_gains_no_time_even_after_a_quick_start(client):
    await client.send(POST + b"Content-Length: 999999\r\n\r\n" + b"x" * 30_000)
    for _ in range(3):
        await client.send(b"x", WAIT_SECONDS // 3)
    client.clock.advance(1)
    await client.expect(b"pace of 1024 bytes a second")
    assert (client.received[9:12], client.resource.served) == (b"408", 0)


@ensureDeferred
async def test_a_slow_body_that_keeps_the_pace_may_take_long(client):
    piece = b"x" * MIN_BYTES_PER_SECOND * 30
    await client.send(POST + b"Content-Length: %d\r\n\r\n" % (len(piece) * 8))
    for _ in range(8):
        await client.send(piece, 30)
    await client.expect(b"<%b>" % (piece * 8))


@ensureDeferred
async def test_a_slow_reader_gets_its_whole_answer(client):
    await client.send(POST.replace(b"/", b"/long", 1) + b"\r\n")
    for part in range(1, 4):
        client.clock.advance(WAIT_SECONDS)
        await client.read(lambda part=part: len(client.received) > LONG * part // 4)
    assert len(await client.read(lambda: len(client.received) > LONG)) > LONG


@ensureDeferred
async def test_a_client_that_does_not_read_gets_no_more_answers_and_is_dropped(client):
    await client.send((POST.replace(b"/", b"/long", 1) + b"\r\n") * 3, WAIT_SECONDS * 3)
    assert len(await client.read_to_end()) < LONG
    assert client.resource.served == 1


@ensureDeferred
async def test_pipelined_requests_are_answered_in_order(client):
    requests = [
        POST + b"Content-Length: 3\r\n\r\none\r\n",
        POST.replace(b"/", b"/long", 1) + b"\r\n",
        POST + b"transfer-encoding: Chunked \r\n\r\n1\r\nt\r\n2\r\nwo\r\n0\r\n\r\n",
        POST + b"Connection: close\r\n\r\n",
    ]
    await client.send(b"".join(requests))
    bodies = [each.partition(b"\r\n\r\n")[2][:5] for each in (await client.read_to_end()).split(b"HTTP/1.1")]
    assert bodies == [b"", b"<one>", b"xxxxx", b"<two>", b"<>"]


@ensureDeferred
async def test_an_offer_of_http2_is_passed_over_and_the_body_is_read(client):
    await client.send(POST + b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\nhi")
    await client.expect(b"<hi>")


@pytest.mark.parametrize(
    "lines",
    [
        b"Content-Length: 5\r\nContent-Length: 5",
        b"Content-Length: 0\r\nContent-Length: 5",
        b"Content-Length: 5, 5",
        b"Content-Length: +5",
        b"Content-Length : 5",
        b"Content-Length: 5\r\nTransfer-Encoding: chunked",
        b"Transfer-Encoding: chunked\r\nContent-Length: 5",
        b"Transfer-Encoding: identity\r\nContent-Length: 5",
        b"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        b"Transfer-Encoding: gzip, chunked",
        b"Transfer-Encoding: identity",
        b"Transfer-Encoding:\r\n chunked",
        b"Connection: Upgrade\r\nUpgrade: h2c\r\nTransfer-Encoding: chunked\r\nContent-Length: 5",
        b"Connection: Upgrade\r\nUpgrade: h2c\r\nTransfer-Encoding: identity",
        b"Content-Length: " + b"0" * 5000 + b"5",
        b"Host: another",
        b"A: b\nContent-Length: 5",
        b"A: b\rContent-Length: 5",
        b"A: \0",
    ],
    ids=lambda lines: repr(lines[:90]),
)
@ensureDeferred
async def test_ambiguous_framing_is_refused_with_all_that_follows_it(client, lines):
    await client.send(POST + lines + b"\r\n\r\n0\r\n\r\n" + POST + b"\r\n", LINGER_SECONDS)
    answer = await client.read_to_end()
    assert (answer[:12], answer.count(b"HTTP/1.1 "), client.resource.served) == (
        b"HTTP/1.1 400",
        1,
        0,
    )


@pytest.mark.parametrize(
    "head", [b"", b"hi", b"GET /", b"GET / HTTP/1.1", b"GET / HTTP/2.0", b"PRI * HTTP/2.0"]
)
@ensureDeferred
async def test_what_is_not_http_is_told_so(client, head):
    await client.send(head + b"\r\n\r\n")
    await client.expect(b"not valid HTTP/1.1")


@pytest.mark.parametrize(("method", "reason"), [(b"POST", b"not framed"), (b"OPTIONS", b"over the limit")])
@ensureDeferred
async def test_a_broken_chunk_gets_one_answer_with_a_reason(client, method, reason):
    head = POST.replace(b"POST", method) + b"Transfer-Encoding: chunked\r\n\r\n"
    await client.send(head + b"1\r\na\r\nzz\r\n", LINGER_SECONDS)
    answer = await client.read_to_end()
    assert (reason in answer, answer.count(b"HTTP/1.1 4"), client.resource.served) == (True, 1, 0)


@ensureDeferred
async def test_a_whole_url_as_the_target_overrides_the_host(client):
    await client.send(POST.replace(b"/", b"http://other:81/where?a=b", 1) + b"\r\n")
    await client.expect(b">")
    assert client.received.endswith(b"<http://other:81/where?a=b>")


@pytest.mark.parametrize("options", [b"close, TE", b"TE,Close", b"TE\r\nConnection: close"])
@ensureDeferred
async def test_close_is_found_among_other_options(client, options):
    await client.send(POST + b"Connection: %b\r\n\r\n" % options + POST + b"\r\n")
    assert client.resource.served == 1
    assert (await client.read_to_end()).endswith(b"<>")


@pytest.mark.parametrize("end", [b"", b"\r\n\r\n"])
@ensureDeferred
async def test_a_head_over_the_limit_is_refused_by_name(client, end):
    await client.send(POST + b"A: " + b"b" * (16 << 10) + end)
    await client.expect(b"limit of 16 KiB")
    assert client.received[9:12] == b"431"
