"""The reactor's loop and its transports: sockets, and the pipes of child processes."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache, partial
from socket import SO_RCVBUF, SOL_SOCKET
from typing import Any

from twisted.internet import main, process, tcp
from twisted.logger import Logger
from twisted.protocols.policies import ProtocolWrapper

_EVENTS_PER_PASS = 1024
_PIPE_BYTES, _SOCKET_BYTES = 64 << 10, 512 << 10
#: No producer's piece is larger, so a producer is still paused and lets the reactor go on.
_WHOLE_BODY_BYTES = 512 << 10
_PROMPT = tcp.Connection, process.ProcessWriter

log = Logger()


def write_promptly(transport: Any) -> None:
    """Flush this socket or pipe at the end of each reactor pass, without first polling it.

    It is nearly always writable. Asking costs two more system calls and one more pass.
    Pull producers and half-closing do not work on it afterwards.
    """
    transport = _beneath_tls(transport)
    if isinstance(transport, _PROMPT) and _is_epoll(transport.reactor):
        kind: Any = type(transport)
        transport.__class__ = _prompt(kind, transport.reactor)


def soon_on(clock: Any) -> Callable[[Callable[[], object]], object]:
    """Gives what `callLater(0, ...)` does, before the reactor next waits and without the cost of a timer."""
    return _loop_of(clock).soon.append if _is_epoll(clock) else partial(clock.callLater, 0)


def _is_epoll(reactor: Any) -> bool:
    return type(reactor).__name__ == "EPollReactor"


@cache
def _prompt(kind: Any, reactor: Any) -> Any:
    """A class, because methods set on each transport would make it garbage that only the collector frees."""
    unflushed = _loop_of(reactor).unflushed

    class Prompt(kind):  # type: ignore[misc]
        SEND_LIMIT = 1 << 20

        def startWriting(self) -> None:
            unflushed.add(self)

        def write(self, data: bytes) -> None:
            """Twisted's takes five calls for this."""
            if data and self.connected:
                self._tempDataBuffer.append(data)
                self._tempDataLen += len(data)
                unflushed.add(self)
                if len(self.dataBuffer) + self._tempDataLen > self.bufferSize:
                    if len(data) > _WHOLE_BODY_BYTES:  # Or all those of one pass would be held together.
                        _sent_at_once(self)
                    self._maybePauseProducer()

        def writeSequence(self, pieces: Iterable[bytes]) -> None:
            self.write(b"".join(pieces))

    return Prompt


def read_fully(transport: Any) -> int:
    """Take all that a pipe or socket holds in one pass. Returns the least that it holds when it is full."""
    if isinstance(connection := _beneath_tls(transport), tcp.Connection):
        socket = connection.getHandle()
        socket.setsockopt(SOL_SOCKET, SO_RCVBUF, _SOCKET_BYTES)
        # The kernel caps that, and doubles it for its own overhead.
        connection.bufferSize = socket.getsockopt(SOL_SOCKET, SO_RCVBUF) // 2
        return connection.bufferSize * 3 // 4

    def read() -> object:
        try:
            data = os.read(transport.fd, _PIPE_BYTES)
        except BlockingIOError:
            return None
        return transport.dataReceived(data) if data else main.CONNECTION_DONE

    transport.doRead = read
    return _PIPE_BYTES // 2  # A line that does not fit into a page begins the next.


def unsent_bytes(transport: Any) -> int:
    """How much a socket's transport holds that the kernel has not taken yet."""
    transport = _beneath_tls(transport)
    return len(transport.dataBuffer) - int(transport.offset) + int(transport._tempDataLen)


def switch_protocol(transport: Any, protocol: Any) -> None:
    """Give a connection to another protocol. The one before hears no more of it."""
    transport.unregisterProducer()
    if isinstance(transport, ProtocolWrapper):
        transport.wrappedProtocol = protocol
    else:
        transport.protocol = protocol
    protocol.makeConnection(transport)


def _beneath_tls(transport: Any) -> Any:
    return transport.transport if isinstance(transport, ProtocolWrapper) else transport


class _Loop:
    """Takes over the reactor's wait for events, to flush first.

    It also leaves out the context that the reactor sets up around each event for `twisted.python.log`.
    """

    def __init__(self, reactor: Any) -> None:
        self.unflushed: set[Any] = set()
        self.soon: deque[Callable[[], object]] = deque()
        self._reactor = reactor
        reactor.doIteration = self._iterate

    def _iterate(self, timeout: float | None) -> None:
        reactor = self._reactor
        if self.soon:
            self._run_soon()
            # They may have set timers, or stopped the reactor.
            timeout = reactor.timeout() if reactor.running and not reactor._justStopped else 0
        for transport in tuple(self.unflushed):
            self.unflushed.remove(transport)
            if transport.connected and not _sent_at_once(transport):
                self._write_as_usual(transport)
                timeout = 0  # A producer that was resumed may have written more, or set a timer.
        for descriptor, event in reactor._poller.poll(timeout, _EVENTS_PER_PASS):
            if selectable := reactor._selectables.get(descriptor):
                reactor._doReadOrWrite(selectable, descriptor, event)

    def _run_soon(self) -> None:
        while self.soon:
            try:
                self.soon.popleft()()
            except Exception:
                log.failure("Work at the end of a reactor pass failed")

    def _write_as_usual(self, transport: Any) -> None:
        self._reactor._doReadOrWrite(transport, transport.fileno(), self._reactor._POLL_OUT)
        if transport.connected and transport.dataBuffer:
            self._reactor.addWriter(transport)


def _sent_at_once(transport: Any) -> bool:
    """The usual case in one step: nothing is left from before, and nobody waits for the buffer to empty."""
    if transport.dataBuffer or transport.disconnecting or transport.producerPaused:
        return False
    if getattr(transport, "_aborting", False):
        return False
    data = b"".join(transport._tempDataBuffer)
    try:
        sent = os.write(transport.fileno(), data)
    except OSError:
        return False
    transport._tempDataBuffer, transport._tempDataLen = [], 0
    if sent < len(data):
        transport.dataBuffer, transport.offset = data, sent
    return not transport.dataBuffer


_loop_of = cache(_Loop)
