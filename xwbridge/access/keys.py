"""Keys: who a caller is."""

import hashlib
import os
import secrets
from pathlib import Path

from attrs import frozen

from xwbridge.config import ADMIN_KEY_VARIABLE, APP_KEY_VARIABLE
from xwbridge.storage.database import Database
from xwbridge.wire.waiting import Latch


@frozen
class Key:
    id: str
    owner: str

    def may(self, action: str, path: str) -> bool:
        return self.owner == "user:admin" or (
            action in ("read", "call") and (path.startswith("agents/") or path == "gateway/control")
        )


class Keyring:
    """The app's token and the admin key, from their variables or generated at the first start."""

    def __init__(self, clock: object, database: Database, data_dir: Path) -> None:
        #: For each of the two variables, the file that holds its key, or None if it is set.
        self.files: dict[str, Path | None] = {}
        #: The two keys themselves, so that they can be kept out of logs.
        self.root_secrets: list[str] = []
        self._keys: dict[bytes, Key] = {}
        for variable, owner, name in (
            (APP_KEY_VARIABLE, "app", "app-token"),
            (ADMIN_KEY_VARIABLE, "user:admin", "admin-key"),
        ):
            secret = os.environ.get(variable, "").strip()
            self.files[variable] = None if secret else data_dir / name
            secret = secret or _stored_secret(data_dir / name)
            self.root_secrets.append(secret)
            self._keys[hashlib.sha256(secret.encode()).digest()] = Key(name, owner)

    def authenticate(self, secret: bytes) -> Key | None:
        return self._keys.get(hashlib.sha256(secret).digest())

    def when_changed(self, key: Key) -> Latch[None]:
        """Fires when the key is disabled, deleted, expired, rotated or given other scopes."""
        return Latch()


def _stored_secret(path: Path) -> str:
    if not path.exists():
        path.touch(mode=0o600)
        path.write_text(f"tbk_{secrets.token_urlsafe(16)}\n")
    return path.read_text().strip()
