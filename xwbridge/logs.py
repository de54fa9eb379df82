"""What the daemon logs, and how text is made fit for a client."""

import re
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import TextIO
from urllib.parse import urlsplit

from twisted.logger import ILogObserver, LogEvent, LogLevel, eventAsText, formatEvent
from zope.interface import implementer

RECENT_LINES = 200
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


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """The values of the variables that look like credentials. Agents inherit some, and may echo them."""
    return [value.strip() for name, value in environment.items() if _SECRET_NAME.search(name)]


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
    """The daemon's log, on a stream that journald or a terminal reads."""

    def __init__(self, stream: TextIO, scrubber: Scrubber) -> None:
        self._stream, self._scrubber = stream, scrubber

    def __call__(self, event: LogEvent) -> None:
        if _is_worth_logging(event):
            text = eventAsText(event, includeTimestamp=False, includeSystem=False)
            level = "" if event["log_level"] is LogLevel.info else f"{event['log_level'].name}: "
            print(level + self._scrubber.without_secrets(text), file=self._stream, flush=True)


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
