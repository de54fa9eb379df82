"""Where the bridge is, and which key it is sent. The keys of the data directory go to its own daemon only."""

import os
import re
import socket
import ssl
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from xwbridge.cli.failure import Exit, Failure
from xwbridge.system import signpost
from xwbridge.wire.addresses import url_problem

CONNECT_SECONDS = 10
#: Where the systemd unit keeps its data.
_SYSTEM_HOME = Path("/var/lib/xwbridge")
_ANY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Unreachable(Failure):
    """The bridge gave no answer of its own. Unless `sent`, the request certainly did not run."""

    def __init__(self, message: str, *, sent: bool = False) -> None:
        super().__init__(Exit.UNAVAILABLE, message)
        self.sent = sent


class Key(NamedTuple):
    secret: str
    #: The file or variable that it came from.
    place: str


class Address:
    def __init__(self, url: str | None, key_file: Path | None, data_dir: str | None) -> None:
        self._url, self._key_file = (url or "").strip(), key_file
        self.is_local = not self._url
        self.data_dir = signpost.find_data_dir(data_dir)
        is_default = not (data_dir or os.environ.get(signpost.DATA_DIR_VARIABLE))
        if is_default and not os.path.exists(self.data_dir) and os.path.exists(_SYSTEM_HOME):
            self.data_dir = _SYSTEM_HOME / "data"
        if self._url and not self._url.startswith("unix:"):
            _check(self._url)

    def url(self) -> str:
        """Ask for each request: a daemon that has restarted may listen elsewhere."""
        if self._url:
            return self._url
        found, listens = self.signpost()
        if found is None or not listens:
            raise Unreachable(
                f"No daemon is running with its data in {self.data_dir}.\n"
                "Start one with `twistd -n --pidfile= xwbridge`, or name another with --data-dir or --url"
            )
        return found.url

    def signpost(self) -> tuple[signpost.Signpost | None, bool]:
        try:
            return signpost.read(self.data_dir)
        except OSError as error:
            raise Failure(
                Exit.DENIED,
                f"{self.data_dir}: {error.strerror}. Run this as the daemon's user, "
                "or set XWBRIDGE_URL and XWBRIDGE_KEY",
            ) from None

    def key(self) -> Key:
        if self._key_file:
            return _key_in(self._key_file)
        if (secret := os.environ.get("XWBRIDGE_KEY")) is not None:  # An empty one must not mean the admin's.
            return _key(secret, "$XWBRIDGE_KEY")
        if self.is_local and (secret := os.environ.get("XWBRIDGE_ADMIN_KEY", "").strip()):
            return _key(secret, "$XWBRIDGE_ADMIN_KEY")
        if self.is_local and os.path.exists(file := self.data_dir / "admin-key"):
            return _key_in(file)
        why = (
            "The daemon has its admin key from a variable"
            if self.is_local
            else "A URL needs a key of its own"
        )
        raise Failure(Exit.DENIED, f"{why}. Put a key in XWBRIDGE_KEY, or in a file named by --key-file")

    def connect(self, url: str) -> tuple[HTTPConnection, str]:
        """Also gives the path that a proxy serves the bridge under. Raises `OSError`."""
        if url.startswith("unix:"):
            connection = HTTPConnection("localhost")
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(CONNECT_SECONDS)
            connection.sock.connect(url.removeprefix("unix:"))
            return connection, ""
        parts = urlsplit(url)
        host = _ANY_INTERFACE.get(parts.hostname or "", parts.hostname or "")
        if parts.scheme == "https":
            context = ssl.create_default_context()
            if self.is_local:  # The certificate is for a public name. The lock has shown whose port this is.
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection = HTTPSConnection(host, parts.port or 443, timeout=CONNECT_SECONDS, context=context)
        else:
            connection = HTTPConnection(host, parts.port or 80, timeout=CONNECT_SECONDS)
        connection.connect()
        return connection, parts.path.rstrip("/")


def _check(url: str) -> None:
    from xwbridge.config import travels_in_the_clear  # A local command starts quicker without it.

    if problem := url_problem(url, public_only=False):
        raise Failure(Exit.USAGE, f"The bridge's URL: {problem}")
    if travels_in_the_clear(url) and os.environ.get("XWBRIDGE_ALLOW_HTTP") != "1":
        raise Failure(
            Exit.USAGE, "Plain HTTP would expose the key; use https, or in a VPN set XWBRIDGE_ALLOW_HTTP=1"
        )


def _key_in(file: Path) -> Key:
    try:
        return _key(file.read_text("utf-8-sig", "replace"), str(file))
    except OSError as error:
        raise Failure(Exit.DENIED, f"{file}: {error.strerror}") from None


def _key(secret: str, place: str) -> Key:
    if not re.fullmatch(r"[!-~]+", secret := secret.strip()):
        raise Failure(Exit.DENIED, f"Put a key, and nothing else, in {place}")
    return Key(secret, place)
