"""Twisted's TLS layer, made to tell its protocol what a plain socket would."""

from typing import Any

from twisted.internet.main import CONNECTION_DONE, CONNECTION_LOST
from twisted.python.failure import Failure

#: A record's header ends with two bytes that give the length of the rest.
_LENGTH_AT, _HEADER_BYTES = 3, 5


def read_like_tcp(tls: Any) -> None:
    """Hand on the records of one read together, so that what follows an answer is seen with it."""
    records: list[bytes] = []
    decrypt, deliver = tls.dataReceived, tls.wrappedProtocol.dataReceived

    def dataReceived(data: bytes) -> None:
        decrypt(data)
        if text := b"".join(records):
            records.clear()
            deliver(text)
        if tls._lostTLSConnection and tls.transport.dataBuffer:
            tls.transport.abortConnection()  # Or the end would wait for output that nobody reads.

    tls.dataReceived, tls.wrappedProtocol.dataReceived = dataReceived, records.append


def end_like_tcp(tls: Any) -> None:
    """End with `ConnectionDone` after the closing alert, and else for the reason that TCP gives.

    Many servers close without that alert, and Twisted reports those just as it does a reset.
    OpenSSL does not tell whether such a close cut a record short.
    """
    receive, lose, unfinished = tls.dataReceived, tls.connectionLost, b""

    def dataReceived(data: bytes) -> None:
        nonlocal unfinished
        unfinished = _after_whole_records(unfinished + data)
        receive(data)

    def connectionLost(reason: Failure) -> None:
        cause = Failure(CONNECTION_LOST) if unfinished else reason
        tls._reason = tls._reason or (Failure(CONNECTION_DONE) if tls._lostTLSConnection else cause)
        lose(reason)

    tls.dataReceived, tls.connectionLost = dataReceived, connectionLost


def _after_whole_records(data: bytes) -> bytes:
    start = 0
    while True:
        end = start + _HEADER_BYTES + int.from_bytes(data[start + _LENGTH_AT : start + _HEADER_BYTES])
        if end > len(data):
            return data[start:]
        start = end
