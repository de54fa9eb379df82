from io import BytesIO

import pytest
import pytest_twisted
from twisted.internet import reactor
from twisted.internet.defer import CancelledError, Deferred, DeferredQueue, gatherResults
from twisted.internet.protocol import Factory, Protocol
from twisted.internet.ssl import PrivateCertificate
from twisted.internet.task import deferLater
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.web.client import FileBodyProducer

from tests.support.certificates import self_signed
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import HttpClient, NotSent, pool

HEAD = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n"
HI = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"


class Line(Protocol):
    def connectionMade(self):
        self.heard, self.lost = b"", Deferred()
        self.factory.lines.append(self)

    def dataReceived(self, data):
        self.heard += data
        if b" HTTP/1.1\r\n" in data:
            self.factory.asked.put(self)
            self.transport.write(self.factory.answer)

    def connectionLost(self, reason):
        self.lost.callback(None)


class Server(Factory):
    """Sends `answer` for each head, and has a client of its own."""

    protocol, answer = Line, HI

    def __init__(self, tls=None):
        self.lines, self.asked, self.client = [], DeferredQueue(), HttpClient(reactor)
        factory = TLSMemoryBIOFactory(tls, False, self) if tls else self
        self.port = reactor.listenTCP(0, factory, backlog=500, interface="127.0.0.1")
        self.scheme, name = ("https", "localhost") if tls else ("http", "127.0.0.1")
        self.host = f"{name}:{self.port.getHost().port}"

    def ask(self, method="GET", target="/", headers=(), body=None, timeout=30, **options):
        url = f"{self.scheme}://{self.host}{target}"
        request = self.client.request(method, url, dict(headers), body, timeout=timeout, **options)
        return Deferred.fromCoroutine(request)

    def ask_until(self, hang_up):
        """The answer states no length. Once its head is read, `hang_up` gets the server's transport."""
        self.answer = b"HTTP/1.1 200 OK\r\n\r\nhi"
        return self.ask(stream=lambda status, headers: hang_up(self.lines[-1].transport))


@pytest_twisted.async_yield_fixture()
async def server():
    yield (server := Server())
    server.client.close()
    await server.port.stopListening()


@pytest_twisted.async_yield_fixture()
async def tls_server(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(pem := self_signed(tmp_path)))
    yield (server := Server(PrivateCertificate.loadPEM(pem.read_text()).options()))
    server.client.close()
    await server.port.stopListening()


@pytest.mark.parametrize(
    ("said", "timeout", "error"),
    [
        (b"", 0.5, Disconnected),
        (HEAD + b"x", 0.5, Disconnected),
        (HEAD + b"x" * 11, 30, TooLong),
        (HEAD[:-2] + b"Filler: %b\r\n" % (b"x" * 1000) * 1000 + b"\r\n" + b"x" * 11, 30, Disconnected),
    ],
    ids=["silent", "stalled", "oversized", "long-headed"],
)
@pytest_twisted.ensureDeferred
async def test_giving_up_on_an_answer_drops_its_connection(server, said, timeout, error):
    server.answer = said
    with pytest.raises(error) as raised:
        await server.ask(timeout=timeout, limit=10)
    assert not isinstance(raised.value, NotSent)
    await server.lines[0].lost


@pytest_twisted.ensureDeferred
async def test_cancelling_drops_the_connection(server):
    server.answer, asking = HEAD, server.ask()
    line = await server.asked.get()
    asking.cancel()
    with pytest.raises(CancelledError):
        await asking
    await line.lost


@pytest_twisted.ensureDeferred
async def test_a_slow_sink_gets_one_chunk_at_a_time_and_all_before_the_response_ends(server):
    def sink(chunk):
        if not steps:
            server.lines[0].transport.write(b"1\r\nb\r\n1\r\nc\r\n0\r\n\r\n")
            server.lines[0].transport.loseConnection()
        steps.append(chunk)
        return deferLater(reactor, 0.02, steps.append, "written")

    steps, server.answer = [], b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"
    await server.ask(stream=lambda status, headers: sink)
    assert steps == [b"a", "written", b"bc", "written"]


@pytest_twisted.ensureDeferred
async def test_a_header_stays_one_header_and_only_the_body_decides_the_framing(server):
    given = {
        "x-note": "é\r\nHost: other",
        "content-length": "9",
        "TRANSFER-ENCODING": "chunked",
        "user-agent": "me",
    }
    await server.ask("POST", "?a=b", given, b"{}")
    assert server.lines[0].heard.decode().split("\r\n") == [
        *("POST /?a=b HTTP/1.1", f"Host: {server.host}", "User-Agent: me", "Accept-Encoding: identity"),
        *("X-Note: é  Host: other", "Content-Length: 2", "", "{}"),
    ]
    with pytest.raises(ValueError, match="cannot name"):
        await server.ask(headers={"A: b\r\nC": "d"})


@pytest_twisted.ensureDeferred
async def test_a_burst_finds_the_connections_of_the_one_before_up_to_a_limit(server, monkeypatch):
    for _ in range(2):
        await gatherResults([server.ask() for _ in range(200)])
    assert len(server.lines) == 200
    monkeypatch.setattr(pool, "MAX_IDLE_CONNECTIONS", 1)
    server.client.close()
    await gatherResults([server.ask(), server.ask()])
    await server.ask()
    await gatherResults([line.lost for line in server.lines if line.heard.count(b"GET") == 1])
    assert [line.transport.connected for line in server.lines[200:]].count(True) == 1


@pytest_twisted.ensureDeferred
async def test_what_an_idle_connection_says_answers_no_request(server):
    await server.ask()
    server.lines[0].transport.write(b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n")
    await server.lines[0].lost
    assert (await server.ask()).body == b"hi"


@pytest_twisted.ensureDeferred
async def test_a_request_that_got_no_answer_is_not_sent_again(server):
    await server.ask()
    await server.asked.get()
    server.answer, asking = b"", server.ask()
    (await server.asked.get()).transport.loseConnection()
    with pytest.raises(Disconnected, match="was lost") as raised:
        await asking
    assert (type(raised.value), len(server.lines)) == (Disconnected, 1)


@pytest_twisted.ensureDeferred
async def test_an_early_answer_ends_an_upload_and_its_connection(server):
    file = BytesIO(bytes(64 << 20))
    assert (await server.ask("PUT", body=FileBodyProducer(file))).body == b"hi"
    await server.lines[0].lost
    assert file.closed
    assert len(server.lines[0].heard) < 64 << 20


@pytest_twisted.ensureDeferred
async def test_an_upload_that_falls_short_fails_at_once(server):
    server.answer, body = b"", FileBodyProducer(BytesIO(b"short"))
    body.length += 1
    with pytest.raises(Disconnected, match="could not be read"):
        await server.ask("PUT", body=body)


@pytest_twisted.ensureDeferred
async def test_a_connection_that_still_holds_part_of_a_body_serves_no_other_request(server):
    await server.ask("POST", body=bytes(64 << 20))
    await server.ask()
    assert len(server.lines) == 2


@pytest_twisted.ensureDeferred
async def test_a_hang_up_during_an_upload_is_not_blamed_on_the_body(server):
    class Endless:
        length, sending = 10, Deferred()

        def startProducing(self, consumer):
            return self.sending

        def stopProducing(self):
            self.sending.cancel()

    server.answer, asking = b"", server.ask("PUT", body=Endless())
    (await server.asked.get()).transport.loseConnection()
    with pytest.raises(Disconnected, match="connection was lost"):
        await asking


@pytest_twisted.ensureDeferred
async def test_a_body_with_no_length_ends_with_a_close_but_not_with_a_reset(server):
    assert (await server.ask_until(lambda transport: transport.loseConnection())).body == b"hi"
    with pytest.raises(Disconnected, match="was lost"):
        await server.ask_until(lambda transport: transport.abortConnection())


@pytest_twisted.ensureDeferred
async def test_under_tls_it_ends_with_a_close_with_or_without_the_alert_but_not_with_a_fault(tls_server):
    assert (await tls_server.ask_until(lambda tls: tls.loseConnection())).body == b"hi"
    assert (await tls_server.ask_until(lambda tls: tls.transport.loseConnection())).body == b"hi"
    with pytest.raises(Disconnected, match="was lost"):
        await tls_server.ask_until(lambda tls: tls.transport.abortConnection())
    with pytest.raises(Disconnected, match="was lost"):
        await tls_server.ask_until(lambda tls: tls.transport.write(b"not a TLS record"))


@pytest.mark.parametrize("size", [1, 5, 20, -1])
@pytest_twisted.ensureDeferred
async def test_a_close_within_a_tls_record_ends_no_body(tls_server, size):
    def cut_short(tls):
        tls._tlsConnection.sendall(b" and the rest")
        tls.transport.write(tls._tlsConnection.bio_read(1 << 16)[:size])
        tls.transport.loseConnection()

    with pytest.raises(Disconnected, match="was lost"):
        await tls_server.ask_until(cut_short)


@pytest_twisted.ensureDeferred
async def test_a_tls_connection_that_ends_while_the_sink_is_busy_fails_its_request(tls_server):
    tls_server.answer, busy = b"", Deferred()
    asking = tls_server.ask(stream=lambda status, headers: lambda data: busy)
    (line := await tls_server.asked.get()).transport.write(HEAD + b"short")
    line.transport.loseConnection()
    await line.lost
    await deferLater(reactor, 0.01)
    busy.callback(None)
    assert asking.called
    with pytest.raises(Disconnected, match="was lost"):
        await asking


@pytest.mark.parametrize("unasked", [b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n", None])
@pytest_twisted.ensureDeferred
async def test_a_tls_record_or_alert_behind_an_answer_does_not_meet_the_next_request(tls_server, unasked):
    tls_server.answer, asking = b"", tls_server.ask()
    tls = (await tls_server.asked.get()).transport
    tls.write(HI)
    tls._aggregator.flush()  # So that it is a record of its own.
    if unasked:
        tls.write(unasked)
        tls._aggregator.flush()
    else:
        tls.loseConnection()

    assert (await asking).body == b"hi"
    tls_server.answer = HI
    assert (await tls_server.ask("POST")).body == b"hi"


@pytest_twisted.ensureDeferred
async def test_a_tls_server_that_refuses_early_and_reads_no_more_is_heard_at_once(tls_server):
    tls_server.answer, asking = b"", tls_server.ask("POST", body=bytes(32 << 20), timeout=10)
    (tls := (await tls_server.asked.get()).transport).pauseProducing()
    tls.write(b"HTTP/1.1 413 Too large\r\n\r\nno")
    tls.loseConnection()
    assert ((await asking).status, tls.transport.connected) == (413, True)
    tls.abortConnection()


@pytest_twisted.ensureDeferred
async def test_a_cancel_during_the_lookup_is_a_cancel(server):
    server.host = server.host.replace("127.0.0.1", "localhost")
    (asking := server.ask()).cancel()
    with pytest.raises(CancelledError):
        await asking
