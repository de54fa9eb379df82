import pytest
import pytest_twisted
from twisted.internet.defer import Deferred
from twisted.internet.protocol import Factory, Protocol
from twisted.internet.task import deferLater

from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import HttpClient, NotSent

HEAD = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n"


@pytest.mark.parametrize(
    ("said", "timeout", "error"),
    [
        (b"", 0.5, Disconnected),
        (HEAD + b"x", 0.5, Disconnected),
        (HEAD + b"x" * 11, 30, TooLong),
        (
            b"HTTP/1.1 200 OK\r\n" + b"Filler: %b\r\n" % (b"x" * 1000) * 1000 + b"\r\n" + b"x" * 11,
            30,
            Disconnected,
        ),
    ],
    ids=["silent", "stalled", "oversized", "long-headed"],
)
@pytest_twisted.ensureDeferred
async def test_giving_up_on_an_answer_drops_its_connection(said, timeout, error):
    from twisted.internet import reactor

    dropped = Deferred()

    class Server(Protocol):
        def dataReceived(self, data):
            self.transport.write(said)

        def connectionLost(self, reason):
            dropped.callback(None)

    port = reactor.listenTCP(0, Factory.forProtocol(Server), interface="127.0.0.1")
    url = f"http://127.0.0.1:{port.getHost().port}/"
    with pytest.raises(error) as raised:
        await HttpClient(reactor).request("GET", url, {}, timeout=timeout, limit=10)
    assert not isinstance(raised.value, NotSent)
    await dropped
    await port.stopListening()


@pytest_twisted.ensureDeferred
async def test_a_slow_sink_gets_one_chunk_at_a_time_and_all_before_the_response_ends():
    from twisted.internet import reactor

    chunks = b"1\r\na\r\n1\r\nb\r\n1\r\nc\r\n0\r\n\r\n"

    class Server(Protocol):
        def dataReceived(self, data):
            self.transport.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks)
            self.transport.loseConnection()

    steps = []

    def sink(chunk):
        steps.append(chunk)
        return deferLater(reactor, 0, steps.append, "written")

    port = reactor.listenTCP(0, Factory.forProtocol(Server), interface="127.0.0.1")
    url, client = f"http://127.0.0.1:{port.getHost().port}/", HttpClient(reactor)
    await client.request("GET", url, {}, timeout=30, stream=lambda status, headers: sink)

    assert steps == [b"a", "written", b"bc", "written"]
    await client.close()
    await port.stopListening()
