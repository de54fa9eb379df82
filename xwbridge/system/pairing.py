"""The token that opens set-up or recovery. To have one shows that the caller can write the data directory.

A waiting daemon leaves an invitation there, `xwbridge pair` adds a token to it, and being ready removes it.
"""

import hmac
import secrets
from pathlib import Path
from typing import Literal

from xwbridge.access.files import write_private
from xwbridge.wire import json
from xwbridge.wire.shapes import Shape

FILE = "pairing.json"
TOKEN_SECONDS = 3600

Mode = Literal["setup", "recovery"]


class _Invitation(Shape, frozen=True):
    #: What the daemon waits for.
    awaited: Mode
    #: What the token is for.
    mode: Mode | None = None
    token: str = ""
    expires: float = 0


class Pairing:
    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / FILE

    def invite(self, awaited: Mode) -> None:
        """A token outlasts a restart, if the daemon still waits for the same."""
        if (found := self._read()) is None or found.awaited != awaited:
            self._write(_Invitation(awaited))

    def issue(self, now: float, mode: Mode | None) -> tuple[Mode, str] | None:
        """A token that replaces any other, unless the daemon waits for none."""
        if (found := self._read()) is None:
            return None
        mode, token = mode or found.awaited, secrets.token_urlsafe(32)
        self._write(_Invitation(found.awaited, mode, token, now + TOKEN_SECONDS))
        return mode, token

    def mode_of(self, token: bytes, now: float) -> Mode | None:
        found = self._read()
        valid = found and now < found.expires and hmac.compare_digest(token, found.token.encode())
        return found.mode if found and valid else None

    def end(self) -> None:
        self._path.unlink(missing_ok=True)

    def _read(self) -> _Invitation | None:
        try:
            return json.decode(self._path.read_bytes(), _Invitation)
        except (FileNotFoundError, ValueError):
            return None

    def _write(self, invitation: _Invitation) -> None:
        write_private(self._path, json.encode(invitation).decode())
