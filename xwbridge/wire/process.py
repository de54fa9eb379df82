"""A child process as a channel: one message for each line of its standard input and output."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

from twisted.internet.protocol import ProcessProtocol
from twisted.python.failure import Failure

from xwbridge.wire import keeper
from xwbridge.wire.channel import MAX_MESSAGE_BYTES, Channel, Disconnected
from xwbridge.wire.framing import LineFramer, TooLong
from xwbridge.wire.gather import Gatherer
from xwbridge.wire.internals.sockets import read_fully, write_promptly
from xwbridge.wire.outbox import PIECE_BYTES, Outbox
from xwbridge.wire.waiting import Latch

STDERR_TAIL_BYTES = 4096
#: Calls to a wedged program time out, but what they wrote would stay.
MAX_UNREAD_BYTES = 512 << 20
_DRAIN_SECONDS = 1
_PR_SET_DUMPABLE = 4

_HARMLESS_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "DO_NOT_TRACK"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
)

#: Like the flag that closes our memory, this holds for the whole process, so that no launch can miss it.
_hidden: list[Path] = []


class NotInstalled(Disconnected):
    """There is no such program."""


class Confinement(Enum):
    """The ways in which the keeper may hide our files from a program, best first."""

    ANY = "mounts,landlock"
    #: For a program that makes mounts for a sandbox of its own, which Landlock forbids.
    NAMESPACE = "mounts"
    NONE = ""


def child_environment(names: Iterable[str] = ()) -> dict[str, str]:
    """The daemon's harmless variables, and those named. Its own keys stay behind."""
    return {name: os.environ[name] for name in (*_HARMLESS_VARIABLES, *names) if name in os.environ}


def hide_files(directory: Path, *others: Path | None) -> None:
    """No program that is launched from now on can read or change these. The others need not exist."""
    _hidden[:] = dict.fromkeys(Path(os.path.realpath(path)) for path in (directory, *others) if path)


def hide_from_children() -> None:
    """They run as our user, and could otherwise read our keys in /proc/PID/environ or in our memory."""
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


class Child(Channel, ProcessProtocol):
    """Closing it ends the program and everything that the program started."""

    transport: Any

    def __init__(self, clock: Any, *, streams_turns: bool = False) -> None:
        """One that `streams_turns` is read in batches while it is busy."""
        super().__init__()
        #: Fires once no process is left, which may be later than `closed`.
        self.ended: Latch[None] = Latch()
        self._clock, self._streams_turns = clock, streams_turns
        self._gatherer: Gatherer | None = None
        self._outbox = Outbox()
        self._lines = LineFramer(MAX_MESSAGE_BYTES)
        self._stderr = b""

    def connectionMade(self) -> None:
        self._stdin, stdout = self.transport.pipes[0], self.transport.pipes[1]
        write_promptly(self._stdin)
        self._stdin.registerProducer(self, True)
        flood_bytes = read_fully(stdout)
        if self._streams_turns:
            self._gatherer = Gatherer(self._clock, stdout, flood_bytes)

    def send(self, message: bytes) -> None:
        if self.congested or self._outbox.size or len(message) > PIECE_BYTES:
            self.send_parts([message], len(message))
        elif not self.closed.fired:
            self._write(message, b"\n")

    def send_parts(self, parts: Iterable[bytes], size: int) -> None:
        if self._outbox.size > MAX_UNREAD_BYTES:
            self.close(f"it has left over {MAX_UNREAD_BYTES >> 20} MiB of its input unread")
        if self._stdin.connected and not self.closed.fired:
            self._outbox.add(parts, size)
            self._fill()

    def resumeProducing(self) -> None:
        super().resumeProducing()
        self._fill()

    def stopProducing(self) -> None:
        self._outbox = Outbox()

    def _fill(self) -> None:
        while self._outbox.size and not self.congested:
            piece = self._outbox.take()
            self._write(bytes(piece.content), b"\n" if piece.is_last else b"")

    def _write(self, text: bytes, ending: bytes) -> None:
        if self._gatherer:
            self._gatherer.on_send()
        # JSON that a caller sent goes on as it came, and its line breaks would start new messages.
        self._stdin.write(text.replace(b"\n", b" ").replace(b"\r", b" ") + ending)

    def close(self, reason: str = "it was stopped") -> None:
        self.stopProducing()
        self._stdin.unregisterProducer()
        self.transport.closeStdin()
        self.transport.closeChildFD(keeper.LIFELINE)
        self.closed.fire(reason)

    def outReceived(self, data: bytes) -> None:
        try:
            lines = self._lines.feed(data)
        except TooLong as error:
            self.close(str(error))
            return
        if self._gatherer:
            self._gatherer.on_read(len(data), ends_a_message=data.endswith(b"\n"))
        for line in lines:
            if line and not self.closed.fired:
                self.receiver(line)

    def errReceived(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-STDERR_TAIL_BYTES:]

    def processExited(self, reason: Failure) -> None:
        # Its last lines may still be in the pipes. If the keeper itself was killed, they never close.
        self._drain = self._clock.callLater(_DRAIN_SECONDS, self.processEnded, reason)

    def processEnded(self, reason: Any) -> None:
        if self._drain.active():
            self._drain.cancel()
        self.transport.loseConnection()
        code = reason.value.exitCode
        if code is None or code > 128:
            self.close("it was killed")
        else:
            last_words = self._stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
            self.close(f"it exited with status {code}" + (f": {last_words}" if last_words else ""))
        self.ended.fire(None)


def launch(
    reactor: Any,
    command: Sequence[str],
    environment: Mapping[str, str],
    directory: Path,
    confinement: Confinement = Confinement.ANY,
    child: Child | None = None,
) -> Child:
    """Start `command`, or raise `Disconnected`. Set the channel's `receiver` before awaiting anything."""
    if not (program := shutil.which(os.path.expanduser(command[0]), path=environment.get("PATH"))):
        raise NotInstalled(f"`{Path(command[0]).name}` is not installed, or not on the daemon's PATH")
    hidden = [] if confinement is Confinement.NONE else _hidden
    for what, needed in (("program", program), ("directory", directory), ("HOME", environment.get("HOME"))):
        if needed and any(map(Path(os.path.realpath(needed)).is_relative_to, hidden)):
            raise Disconnected(f"its {what} lies in the data directory or another hidden one; move either")
    arguments = [sys.executable, "-I", "-S", keeper.__file__, confinement.value, *map(str, hidden)]
    arguments += ["--", os.path.abspath(program), *command[1:]]
    pipes = {0: "w", 1: "r", 2: "r", keeper.LIFELINE: "w"}
    child = child or Child(reactor)
    try:
        reactor.spawnProcess(
            child, sys.executable, arguments, dict(environment), str(directory), childFDs=pipes
        )
    except OSError as error:
        raise Disconnected(f"it cannot be started: {error.strerror}") from None
    return child
