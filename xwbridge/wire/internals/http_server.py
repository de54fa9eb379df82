"""twisted.web's server, with llhttp reading the heads of requests."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from twisted.protocols.basic import LineReceiver
from twisted.web.http import HTTPChannel, Request
from twisted.web.http_headers import _NameEncoder

MAX_HEAD_BYTES = 16 << 10
#: How many reads of pipelined input are kept while a request is being answered.
_READS_AHEAD = 8
_VERSIONS = {"1.0": b"HTTP/1.0", "1.1": b"HTTP/1.1"}
_ABSOLUTE_TARGET = re.compile(rb"https?://([^/?]*)/?(.*)", re.IGNORECASE)
_MAX_LENGTH_DIGITS = 20


class _Names(_NameEncoder):
    _MAX_CACHED_HEADERS = 0  # It would keep 10,000 names of any length, as strangers chose them.


_canonical = lru_cache(maxsize=256)(_Names().encode)


class LeanRequest(Request):
    """Each of Twisted's ways to a header takes two to four calls."""

    requestHeaders: Any
    responseHeaders: Any

    def header_values(self, name: bytes) -> Sequence[bytes]:
        return self.requestHeaders._rawHeaders.get(_canonical(name), ())  # type: ignore[no-any-return]

    def header(self, name: bytes) -> bytes:
        """The last value, or nothing."""
        return self.requestHeaders._rawHeaders.get(_canonical(name), (b"",))[-1]  # type: ignore[no-any-return]

    def add_default_headers(self, defaults: dict[bytes, tuple[bytes]]) -> None:
        """Set those that are not set yet, unchecked: names in canonical case, values of one line."""
        self.responseHeaders._rawHeaders = defaults | self.responseHeaders._rawHeaders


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
        if not self.target.startswith(b"/") and (absolute := _ABSOLUTE_TARGET.fullmatch(self.target)):
            self.headers[b"Host"], self.target = [absolute[1]], b"/" + absolute[2]

    def problem(self, version: bytes) -> str | None:
        """What llhttp lets through. It does not judge the coding of a request that offers an upgrade."""
        headers = self.headers
        if len(headers.get(b"Host", ())) != 1 and (version == b"HTTP/1.1" or b"Host" in headers):
            return "a request has exactly one Host"
        if (codings := headers.get(b"Transfer-Encoding")) and b",".join(codings).lower() != b"chunked":
            return "the only Transfer-Encoding is chunked"
        if (lengths := headers.get(b"Content-Length")) and len(lengths[0]) > _MAX_LENGTH_DIGITS:
            return f"Content-Length has at most {_MAX_LENGTH_DIGITS} digits"
        return None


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

    def refuse_framing(self) -> None:
        """Answer the last request, whose body cannot be decoded, and call `stop_parsing`."""
        raise NotImplementedError

    @property
    def head_is_partial(self) -> bool:
        return bool(self._buffer.strip()) and not self.paused

    def take_unparsed(self) -> bytes:
        """What has arrived behind the request that is being answered."""
        unparsed = b"".join([*self._dataBuffer, self._buffer])
        self._dataBuffer, self._buffer = [], b""
        return unparsed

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
        if not (head.whole and (version := _VERSIONS.get(parser.get_http_version()))):
            self.refuse_head(400, "This is not valid HTTP/1.1")
        elif problem := head.problem(version):
            self.refuse_head(400, f"This is not valid HTTP/1.1: {problem}")
        else:
            self._begin(parser.get_method(), head, version)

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

    def _respondToBadRequestAndDisconnect(self) -> None:
        self.refuse_framing()  # Twisted would give no reason, and would do so even after another answer.

    def checkPersistence(self, request: Any, version: bytes) -> bool:
        """Twisted splits the options at spaces, so it misses a `close` that stands beside a comma."""
        options = request.requestHeaders._rawHeaders.get(b"Connection")
        if options and b"close" in map(bytes.strip, b",".join(options).lower().split(b",")):
            request.setHeader(b"Connection", b"close")
            return False
        return version == b"HTTP/1.1"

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
