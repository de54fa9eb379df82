"""Named secrets, encrypted at rest. No client can read one back."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace
from twisted.internet.defer import Deferred

from xwbridge.access.rings import key_id
from xwbridge.access.vault import Vault
from xwbridge.storage.database import Database
from xwbridge.storage.records import Records
from xwbridge.storage.schema import records
from xwbridge.wire.shapes import Shape, timestamp

RENEWAL_BATCH = 100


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
        plain = self._ring.decrypt(_context(name), stored.sealed) if stored else None
        return None if plain is None else plain.decode()

    def set(self, name: str, value: str) -> Deferred[None]:
        return self._stored.put(name, self._sealed(name, value))

    def delete(self, name: str) -> Deferred[None]:
        return self._stored.change(lambda: {name: None} if name in self._stored.all else {})

    def change(self, name: str, decide: Callable[[], str | None]) -> Deferred[None]:
        """Commit what `decide` returns, in which None deletes. Within it, `get` is current on any replica."""

        def changes() -> dict[str, _Stored | None]:
            if (value := decide()) == self.get(name):
                return {}
            return {name: None if value is None else self._sealed(name, value)}

        return self._stored.change(changes)

    def updated(self) -> dict[str, str]:
        """When each secret that a client set was last set."""
        return {name: stored.updated_at for name, stored in self._stored.all.items() if not is_internal(name)}

    async def references(self) -> Counter[str]:
        return Counter(key_id(stored.sealed) for stored in self._stored.all.values())

    async def renew(self) -> int:
        names = self._outdated(self._stored.all)
        for start in range(0, len(names), RENEWAL_BATCH):
            await self._stored.change(partial(self._renewed, names[start : start + RENEWAL_BATCH]))
        return len(names)

    def _sealed(self, name: str, value: str) -> _Stored:
        return _Stored(self._ring.encrypt(_context(name), value.encode()), timestamp(self._clock.seconds()))

    def _outdated(self, names: Iterable[str]) -> list[str]:
        stored = self._stored.all
        return [name for name in names if name in stored and not self._ring.is_current(stored[name].sealed)]

    def _renewed(self, names: list[str]) -> dict[str, _Stored]:
        old = {name: self._stored.all[name] for name in self._outdated(names)}
        return {
            name: replace(stored, sealed=self._ring.renewed(_context(name), stored.sealed))
            for name, stored in old.items()
        }


def _context(name: str) -> str:
    return f"secret {name}"
