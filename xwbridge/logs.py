"""What the daemon logs, and how text is made fit for a client."""

import os
import re
import socket
import struct
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import TextIO
from urllib.parse import urlsplit

from twisted.logger import ILogObserver, LogEvent, LogLevel, eventAsText, formatEvent
from zope.interface import implementer

from xwbridge.config import trimmed
from xwbridge.observe import audit

RECENT_LINES = 200
MAX_ENTRY_CHARACTERS = 32_000
JOURNAL_SOCKET = "/run/systemd/journal/socket"
_SHORTEST_SECRET = 8

_ADDRESSES = re.compile(
    r"""
    \b(?:wss?|https?)://(?:localhost|[\d.]+|\[[\da-f:.]+\]|[\w.-]+:\d+|[\w-]+)(?![\w.-])[^\s"'<>)]*
    | \b(?:\d{1,3}\.){3}\d{1,3}(?::\d+)?\b
    | \[[\da-f]*:[\da-f:.]+\](?::\d+)? | (?<![\w:])::1(?::\d+)?\b
    | \blocalhost(?::\d+)?\b | \bport[ =:]+\d{2,5}\b
    | \b[\w@-]{1,80}\.(?:service|socket)\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_CREDENTIALS = re.compile(r"\b(?:tbk_|sk-|AIza)[\w-]{16,}|(?<=Bearer )[\w.~+/=-]{8,}")
# Whatever a terminal acts on, or some reader takes for the end of a line, apart from the newline itself.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PRIORITIES = {LogLevel.info: 6, LogLevel.warn: 4, LogLevel.error: 3, LogLevel.critical: 2}


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """The values of the variables that look like credentials. Agents inherit some, and may echo them."""
    return [trimmed(value) for name, value in environment.items() if _SECRET_NAME.search(name)]


class Scrubber:
    """Knows the configured secrets and upstream addresses, and the look of others."""

    def __init__(self, secrets: Iterable[str] = (), urls: Iterable[str] = ()) -> None:
        self._secrets = sorted({s for s in secrets if len(s) >= _SHORTEST_SECRET}, key=len, reverse=True)
        # A bare one-word host, such as `codex`, is also an ordinary word.
        parts = [urlsplit(url) for url in urls]
        names = {name for p in parts for name in (p.netloc, p.hostname or "") if "." in name or ":" in name}
        self._hosts = sorted(names, key=len, reverse=True)

    def without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return _CREDENTIALS.sub("[secret]", text)

    def for_client(self, text: str) -> str:
        text = _ADDRESSES.sub("[address]", self.without_secrets(text))
        for host in self._hosts:
            text = text.replace(host, "[address]")
        return text


def _is_worth_logging(event: LogEvent) -> bool:
    """Twisted reports each connection and retry at `info`."""
    ours = event.get("log_namespace", "").startswith("xwbridge")
    return bool(event.get("log_level", LogLevel.info) >= (LogLevel.info if ours else LogLevel.warn))


@implementer(ILogObserver)
class Console:
    """The daemon's log, on a stream that journald or a terminal reads.

    An entry starts at the margin and its further lines never do, so no text inside one can pass for another.
    """

    def __init__(self, stream: TextIO, scrubber: Scrubber, journal_socket: str = JOURNAL_SOCKET) -> None:
        self._stream, self._scrubber = stream, scrubber
        self._journal = journal_socket if _is_journal(stream) else None

    def __call__(self, event: LogEvent) -> None:
        if not _is_worth_logging(event):
            return
        level, request_id = event["log_level"], audit.request_id()
        text = eventAsText(event, includeTimestamp=False, includeSystem=False)
        text = _contained(self._scrubber.without_secrets(text))
        if request_id or level is not LogLevel.info:
            text = f"{level.name}{f' [{request_id}]' if request_id else ''}: {text}"
        if self._journal:
            fields = {"MESSAGE": text, "PRIORITY": str(_PRIORITIES[level]), "SYSLOG_IDENTIFIER": "xwbridge"}
            fields |= {"LOGGER": event.get("log_namespace", ""), "REQUEST_ID": request_id}
            with suppress(OSError):
                _send_to_journal(self._journal, fields)
                return
            text = "\n".join(f"<{_PRIORITIES[level]}>{line}" for line in text.split("\n"))
        self._stream.write(text + "\n")
        self._stream.flush()


def _contained(text: str) -> str:
    text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.rstrip())
    if len(text := text.replace("\n", "\n  | ")) > MAX_ENTRY_CHARACTERS:
        # The end of a traceback says the most.
        return f"{text[: MAX_ENTRY_CHARACTERS // 2]} […] {text[-MAX_ENTRY_CHARACTERS // 2 :]}"
    return text


def _is_journal(stream: TextIO) -> bool:
    """The variable alone may have been inherited, by a process whose output goes elsewhere."""
    if named := os.environ.get("JOURNAL_STREAM"):
        status = os.fstat(stream.fileno())
        return named == f"{status.st_dev}:{status.st_ino}"
    return False


def _send_to_journal(path: str, fields: Mapping[str, str]) -> None:
    """In journald's own protocol, since on the stream each line would be an entry, and one without fields."""
    values = [(name.encode(), value.encode()) for name, value in fields.items() if value]
    datagram = b"".join(b"%b\n%b%b\n" % (name, struct.pack("<Q", len(data)), data) for name, data in values)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        journal.sendto(datagram, socket.MSG_DONTWAIT, path)


@implementer(ILogObserver)
class RecentLog:
    """The latest lines about the agents' health, for clients. Nothing that a user wrote is in them."""

    _SOURCES = ("xwbridge.wire.link", "xwbridge.agents", "xwbridge.providers")

    def __init__(self, scrubber: Scrubber) -> None:
        self.lines: deque[str] = deque(maxlen=RECENT_LINES)
        self._scrubber = scrubber

    def __call__(self, event: LogEvent) -> None:
        if _is_worth_logging(event) and event.get("log_namespace", "").startswith(self._SOURCES):
            when = datetime.fromtimestamp(event["log_time"], UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            text = self._scrubber.for_client(formatEvent(event)[:1000])
            self.lines.append(f"{when} {event['log_level'].name} {text}")
