"""Twisted's TLS layer, made to tell its protocol what a plain socket would."""

from typing import Any

from twisted.internet.main import CONNECTION_DONE
from twisted.python.failure import Failure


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
    """
    lose = tls.connectionLost

    def connectionLost(reason: Failure) -> None:
        tls._reason = tls._reason or (Failure(CONNECTION_DONE) if tls._lostTLSConnection else reason)
        lose(reason)

    tls.connectionLost = connectionLost
