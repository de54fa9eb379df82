"""twisted.web's client."""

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
