"""A response, and how llhttp's findings become one. There is no I/O here."""

from io import BytesIO

from attrs import frozen
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from xwbridge.wire.channel import MAX_HEAD_BYTES, Disconnected

#: The values of each name, which is in lower case.
Headers = dict[bytes, list[bytes]]

_FRAMING_HEADERS = frozenset([b"content-length", b"transfer-encoding"])


@frozen
class Response:
    status: int
    headers: Headers
    body: bytes


def header(headers: Headers, name: str) -> str:
    """All its values, or ""."""
    return b", ".join(headers.get(name.lower().encode(), ())).decode("latin-1")


class Reader:
    """Reads one response. The `on_` methods are llhttp's to call."""

    #: Set once the head is complete.
    status = 0
    #: Of the body so far.
    size = 0
    is_whole = False
    #: Whether the connection is fit for another request.
    is_reusable = False
    #: What has come since the last byte of the body. llhttp would keep a head or trailer of any length.
    _framing = 0

    def __init__(self, *, head_only: bool) -> None:
        self.headers: Headers = {}
        self._head_only = head_only
        self._body = BytesIO()
        self._parser = HttpResponseParser(self)
        # Bare line feeds, folded lines and the like. They endanger a proxy, and we pass on no framing.
        self._parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True,
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_keep_alive=True,
        )

    def feed(self, data: bytes) -> None:
        """Raises `Disconnected` for what cannot be a response."""
        self._framing += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if not self.is_whole:
                cause = error.__context__ or error  # What one of the methods below raised, if any.
                raise Disconnected(f"its answer is not valid HTTP/1.1: {cause}") from None
            self.is_reusable = False
        if self._framing > MAX_HEAD_BYTES:
            raise Disconnected(f"the head of its answer is over the limit of {MAX_HEAD_BYTES >> 10} KiB")

    def feed_end(self, *, is_orderly: bool) -> None:
        """The connection has closed, which is the only end that some bodies have."""
        self.is_reusable = False
        if is_orderly and self.status and _FRAMING_HEADERS.isdisjoint(self.headers):
            self.is_whole = True

    def take_body(self) -> bytes:
        body, self._body = self._body, BytesIO()
        return body.getvalue()

    def close(self) -> None:
        del self._parser  # It refers back to us.

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise ValueError("there is a second one")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Or it is a trailer.
            name = name.rstrip().lower()  # llhttp obeys `Content-Length :` too.
            # To llhttp, `chunked` with a tab behind it is another coding, and we must agree.
            padding = b" " if name == b"transfer-encoding" else b" \t"
            self.headers.setdefault(name, []).append(value.rstrip(padding))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self.headers.clear()
        elif set(map(bytes.lower, self.headers.get(b"transfer-encoding", ()))) - {b"chunked"}:
            raise ValueError("its Transfer-Encoding is not `chunked`")
        else:
            self.status = status
            if self._head_only:  # llhttp cannot be told that no body follows.
                self.on_message_complete()

    def on_body(self, data: bytes) -> None:
        if self.is_whole:
            raise ValueError("it has a body")
        self.size += self._body.write(data)
        self._framing = 0

    def on_message_complete(self) -> None:
        if self.status:
            is_ambiguous = self.headers.keys() >= _FRAMING_HEADERS
            self.is_whole, self.is_reusable = True, self._parser.should_keep_alive() and not is_ambiguous
