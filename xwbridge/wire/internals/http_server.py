"""twisted.web's server, with llhttp reading the heads of requests."""

from functools import cached_property, lru_cache
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from twisted.protocols.basic import LineReceiver
from twisted.web.http import HTTPChannel
from twisted.web.http_headers import _NameEncoder

MAX_HEAD_BYTES = 16 << 10
#: How many reads of pipelined input are kept while a request is being answered.
_READS_AHEAD = 8
_VERSIONS = {"1.0": b"HTTP/1.0", "1.1": b"HTTP/1.1"}


class _Names(_NameEncoder):
    _MAX_CACHED_HEADERS = 0  # It would keep 10,000 names of any length, as strangers chose them.


_canonical = lru_cache(maxsize=256)(_Names().encode)


def add_default_headers(headers: Any, defaults: dict[bytes, tuple[bytes]]) -> None:
    """Set those that are not set yet, unchecked: names in canonical case, values of one line."""
    headers._rawHeaders = defaults | headers._rawHeaders


class _Head:
    """Takes what llhttp finds."""

    __slots__ = ("headers", "target", "whole")

    def __init__(self) -> None:
        self.headers: dict[bytes, list[bytes]] = {}
        self.whole = False

    def on_url(self, target: bytes) -> None:
        self.target = target

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.setdefault(_canonical(name), []).append(value.rstrip(b" \t"))

    def on_headers_complete(self) -> None:
        self.whole = True


class LeanChannel(HTTPChannel):
    """Bodies, keep-alive and responses remain Twisted's. Timeouts are left to the subclass.

    A request has its `method`, `uri` and `clientproto` by the time of `gotLength`.
    """

    transport: Any
    requestFactory: Any
    # To `LineReceiver`, a whole head is one line.
    delimiter, MAX_LENGTH = b"\r\n\r\n", MAX_HEAD_BYTES
    dataReceived = LineReceiver.dataReceived

    def refuse_head(self, status: int, reason: str) -> None:
        """Answer what is not a request that we can read, and call `stop_parsing`."""
        raise NotImplementedError

    @property
    def head_is_partial(self) -> bool:
        return bool(self._buffer.strip()) and not self.paused

    def stop_parsing(self) -> None:
        """Discard the rest of the input, and never invite more of it."""

        def discard(*data: bytes) -> None:
            pass

        self._buffer = b""
        vars(self).update(dataReceived=discard, allContentReceived=discard, _send100Continue=discard)

    def lineReceived(self, line: bytes) -> None:
        parser = HttpRequestParser(head := _Head())
        try:
            parser.feed_data(line + self.delimiter)
        except HttpParserUpgrade:
            pass  # The resource decides that.
        except HttpParserError as error:
            self.refuse_head(400, f"This is not valid HTTP/1.1: {error}")
            return
        if head.whole and (version := _VERSIONS.get(parser.get_http_version())):
            self._begin(parser.get_method(), head, version)
        else:
            self.refuse_head(400, "This is not valid HTTP/1.1")

    def _begin(self, method: bytes, head: _Head, version: bytes) -> None:
        self.requests.append(request := self.requestFactory(self))
        request.method, request.uri, request.clientproto = method, head.target, version
        self._command, self._path, self._version = method, head.target, version
        request.requestHeaders._rawHeaders = head.headers
        for name in (b"Content-Length", b"Transfer-Encoding"):
            for value in head.headers.get(name, ()):
                if not self._maybeChooseTransferDecoder(name, value):
                    return
        self.allHeadersReceived()
        if self.length == 0:
            self.allContentReceived()
        else:
            self.setRawMode()

    def lineLengthExceeded(self, line: bytes) -> None:
        self.refuse_head(431, f"The head of the request is over the limit of {MAX_HEAD_BYTES >> 10} KiB")

    def writeHeaders(self, version: bytes, code: bytes, reason: bytes, headers: Any) -> None:
        parts = [version, b" ", code, b" ", reason]
        for name, values in headers._rawHeaders.items():
            for value in values:
                parts += b"\r\n", name, b": ", value
        self.transport.write(b"".join(parts) + self.delimiter)

    # Twisted would go on reading and answering for a client that leaves its answers unread.

    def rawDataReceived(self, data: bytes) -> None:
        super().rawDataReceived(data)
        if len(self._dataBuffer) > _READS_AHEAD:
            self.transport.pauseProducing()

    def requestDone(self, request: Any) -> None:
        if self._waitingForTransport:
            self.paused = True
            self.transport.pauseProducing()
        super().requestDone(request)

    def resumeProducing(self) -> None:
        super().resumeProducing()
        if self.paused:
            self.paused = False
            self.dataReceived(b"")

    # Each request asks these anew.

    @cached_property
    def _peer(self) -> Any:
        return self.transport.getPeer()

    def getPeer(self) -> Any:
        return self._peer

    def getHost(self) -> None:
        """Nothing here reads our own address, and finding it is a system call."""
