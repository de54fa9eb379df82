"""Named secrets, encrypted at rest. No client can read one back."""

from typing import Any

from twisted.internet.defer import Deferred

from xwbridge.access.vault import Vault
from xwbridge.storage.database import Database
from xwbridge.storage.records import Records
from xwbridge.storage.schema import records
from xwbridge.wire.shapes import Shape, timestamp


class _Stored(Shape, frozen=True):
    sealed: bytes
    updated_at: str


def is_internal(name: str) -> bool:
    """Names like `oauth:tools/mail` are the daemon's own: no client lists, sets or refers to them."""
    return ":" in name


class Secrets:
    def __init__(self, clock: Any, database: Database, vault: Vault) -> None:
        self._clock, self._ring = clock, vault.encryption
        self._stored = Records(database, records.secrets, _Stored)

    def get(self, name: str) -> str | None:
        """From memory, so it is cheap enough for every call."""
        stored = self._stored.all.get(name)
        plain = self._ring.decrypt(f"secret {name}", stored.sealed) if stored else None
        return None if plain is None else plain.decode()

    def set(self, name: str, value: str) -> Deferred[None]:
        sealed = self._ring.encrypt(f"secret {name}", value.encode())
        return self._stored.put(name, _Stored(sealed, timestamp(self._clock.seconds())))

    def delete(self, name: str) -> Deferred[None]:
        return self._stored.change(lambda: {name: None} if name in self._stored.all else {})

    def updated(self) -> dict[str, str]:
        """When each secret that a client set was last set."""
        return {name: stored.updated_at for name, stored in self._stored.all.items() if not is_internal(name)}
