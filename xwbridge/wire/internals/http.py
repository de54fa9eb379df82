"""twisted.web, as server and as client."""

from collections.abc import Iterable
from typing import Any


def limit_response_heads(protocol: Any, limit: int) -> None:
    """Make an `HTTP11ClientProtocol` hang up on a head over `limit`. It would keep every line."""
    receive, size = protocol.dataReceived, 0

    def counted(data: bytes) -> None:
        nonlocal size
        receive(data)
        size = size + len(data) if protocol._parser and protocol._parser.state in ("STATUS", "HEADER") else 0
        if size > limit:
            protocol.transport.abortConnection()

    protocol.dataReceived = counted


def request_line(channel: Any) -> tuple[bytes, bytes, bytes]:
    """Method, target and version of the request whose body an `HTTPChannel` is about to read."""
    return channel._command, channel._path, channel._version


def stop_parsing(channel: Any) -> None:
    """Make an `HTTPChannel` discard the rest of its input, and never invite more of it."""

    def discard(*data: bytes) -> None:
        pass

    channel.dataReceived = channel.lineReceived = channel.rawDataReceived = discard
    channel.allContentReceived = channel._send100Continue = discard


def add_default_headers(headers: Any, defaults: Iterable[tuple[bytes, bytes]]) -> None:
    """Set those that are not set yet, unchecked: names in canonical case, values of one line."""
    for name, value in defaults:
        headers._rawHeaders.setdefault(name, [value])
