"""Keys: who a caller is. Only a hash of each is stored."""

import hashlib
import math
import secrets
import uuid
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from attrs import field, frozen
from msgspec.structs import replace
from twisted.internet.defer import Deferred, succeed
from twisted.logger import Logger

from xwbridge.access.files import read_or_create
from xwbridge.access.scopes import ACTIONS, Scope, Scopes
from xwbridge.config import ADMIN_KEY_VARIABLE, APP_KEY_VARIABLE, ConfigError, from_variable
from xwbridge.storage.database import Database
from xwbridge.storage.records import Records
from xwbridge.storage.schema import records
from xwbridge.wire.shapes import Shape, timestamp
from xwbridge.wire.waiting import Latch

_APP_SCOPES = (Scope("agents/**", ("read", "call")), Scope("gateway/control", ("read", "call")))
#: The keys that come from a variable: the file used without it, the owner, and the first scopes.
_ROOT_KEYS = {
    APP_KEY_VARIABLE: ("app-token", "app", _APP_SCOPES),
    ADMIN_KEY_VARIABLE: ("admin-key", "user:admin", (Scope("**", ACTIONS),)),
}
KEPT_FORMER_DIGESTS = 16

log = Logger()


@frozen(eq=False)
class Key:
    """A caller. Changing a key's rights makes a new one of these."""

    id: str
    owner: str
    scopes: Scopes = field(factory=Scopes)
    #: If set, the key registers nodes only at or under these paths.
    register_paths: tuple[str, ...] | None = None
    expires: float = math.inf

    @property
    def account(self) -> str:
        """The owner whose share of the daemon its requests use."""
        return self.owner

    def may(self, action: str, path: str) -> bool:
        return self.scopes.allow(action, path)


class Authority(Protocol):
    """What a site needs in order to tell who is calling. `Keyring` explains each member."""

    @property
    def confirmed(self) -> bool: ...

    def confirm(self) -> Deferred[None]: ...

    def authenticate(self, secret: bytes) -> Key | None: ...

    def when_changed(self, key: Key) -> Latch[None]: ...


class KeyRecord(Shape, frozen=True):
    """A key as an admin sees it."""

    id: str
    owner: str
    scopes: tuple[Scope, ...]
    created_at: str
    description: str | None = None
    register_paths: tuple[str, ...] | None = None
    expires_at: str | None = None
    disabled: bool | None = None


class _Stored(Shape, frozen=True):
    record: KeyRecord
    digest: bytes
    variable: str = ""
    # A root key leaves this mark, or the next start would bring it back from its variable.
    deleted: bool = False
    #: A root key's earlier digests, so that a replica with an outdated variable does not bring one back.
    former: tuple[bytes, ...] = ()


class Keyring:
    """All keys. The app's token and the admin key come from their variables, or are generated once."""

    def __init__(self, clock: Any, database: Database, data_dir: Path) -> None:
        #: For each of the two variables, the file that holds its key, or None if it is set.
        self.files: dict[str, Path | None] = {}
        #: The two keys themselves, so that they can be kept out of logs.
        self.root_secrets: list[str] = []
        self._clock, self._news = clock, database.news
        self._live: dict[bytes, Key] = {}
        self._changes: dict[Key, Latch[None]] = {}
        self._timed: set[Key] = set()
        self._stored = Records(database, records.keys, _Stored, self._changed)
        for id, stored in self._stored.all.items():
            self._changed(id, None, stored)
        for variable, (name, _, _) in _ROOT_KEYS.items():
            file = self.files[variable] = None if from_variable(variable) else data_dir / name
            secret = read_or_create(file, _new_secret) if file else from_variable(variable)
            # No header can hold a line break, and the app takes what precedes a space for the scheme.
            if " " in secret or not secret.isprintable():
                raise ConfigError(
                    f"{file or variable} must hold the key alone: one word of UTF-8, with no `Bearer`"
                )
            self.root_secrets.append(secret)
        if len(set(self.root_secrets)) == 1:
            raise ConfigError(f"{APP_KEY_VARIABLE} and {ADMIN_KEY_VARIABLE} must differ")
        self._stored.change_at_start(self._adopt_root_keys)

    @property
    def confirmed(self) -> bool:
        """False on a replica that may have missed a revocation. It must then admit nobody."""
        return self._news is None or self._news.fresh

    def confirm(self) -> Deferred[None]:
        """Waits a moment for `confirmed`, which may have lapsed only because the daemon was busy."""
        return self._news.refresh() if self._news else succeed(None)

    def authenticate(self, secret: bytes) -> Key | None:
        return self._unexpired(hashlib.sha256(secret).digest())

    def live(self, id: str) -> Key | None:
        """The key with this id, if it would be let in now."""
        stored = self._stored.all.get(id)
        return self._unexpired(stored.digest) if stored else None

    def when_changed(self, key: Key) -> Latch[None]:
        """Fires when the key is disabled, deleted, expired, rotated or given other rights."""
        latch = self._changes.get(key)
        if latch is None:
            (latch := Latch[None]()).fire(None)
        elif key.expires != math.inf and key not in self._timed:
            self._timed.add(key)
            timer = self._clock.callLater(max(0, key.expires - self._clock.seconds()), latch.fire, None)
            latch.listen(lambda _: timer.active() and timer.cancel())
        return latch

    def get(self, id: str) -> KeyRecord | None:
        stored = self._stored.all.get(id)
        return stored.record if stored and not stored.deleted else None

    def records(self) -> list[KeyRecord]:
        return [stored.record for stored in self._stored.all.values() if not stored.deleted]

    async def create(self, owner: str, scopes: tuple[Scope, ...], **fields: Any) -> tuple[KeyRecord, str]:
        """The new key, and its secret, which nothing can tell again. `fields` are `KeyRecord`'s."""
        record, secret = self._new_record(owner, scopes, **fields), _new_secret()
        await self._stored.put(record.id, _Stored(record, _digest(secret)))
        return record, secret

    async def update(self, id: str, **fields: Any) -> KeyRecord | None:
        await self._change(id, lambda stored: replace(stored, record=replace(stored.record, **fields)))
        return self.get(id)

    async def delete(self, id: str) -> None:
        await self._change(id, lambda stored: replace(stored, deleted=True) if stored.variable else None)

    def _unexpired(self, digest: bytes) -> Key | None:
        key = self._live.get(digest)
        return key if key and self._clock.seconds() < key.expires else None

    async def _change(self, id: str, edit: Callable[[_Stored], _Stored | None]) -> None:
        await self._stored.change(lambda: {id: edit(self._stored.all[id])} if self.get(id) else {})

    def _new_record(self, owner: str, scopes: tuple[Scope, ...], **fields: Any) -> KeyRecord:
        return KeyRecord(str(uuid.uuid4()), owner, scopes, timestamp(self._clock.seconds()), **fields)

    def _adopt_root_keys(self) -> dict[str, _Stored]:
        known = {stored.variable: stored for stored in self._stored.all.values()}
        minted = {stored.digest for stored in self._stored.all.values() if not stored.variable}
        changes = {}
        for variable, digest in zip(_ROOT_KEYS, map(_digest, self.root_secrets), strict=True):
            if digest in minted:
                raise ConfigError(f"{variable} holds a key that system/sk issued; give it a value of its own")
            old = known.get(variable)
            if old is None or (old.digest != digest and not self._defers_to(old, digest)):
                record = self._rotated(variable, old)
                former = (old.digest, *old.former)[:KEPT_FORMER_DIGESTS] if old else ()
                changes[record.id] = _Stored(record, digest, variable, former=former)
        return changes

    def _defers_to(self, stored: _Stored, digest: bytes) -> bool:
        """Among replicas, only a variable with a new value replaces a root key."""
        if self._news is None:
            return False
        if file := self.files[stored.variable]:
            file.unlink()  # It holds no key of this instance.
            self.files[stored.variable] = None
            log.info("{variable} is unset, so the other replicas' key applies", variable=stored.variable)
        elif digest in stored.former:
            log.warn("{variable} holds a key that was replaced, and is ignored", variable=stored.variable)
        return bool(file) or digest in stored.former

    def _rotated(self, variable: str, old: _Stored | None) -> KeyRecord:
        _, owner, scopes = _ROOT_KEYS[variable]
        fresh = self._new_record(owner, scopes, description=f"From {variable}")
        if old is None:
            return fresh
        # A new admin key is the way back in for an admin who has locked themselves out.
        if old.deleted or variable == ADMIN_KEY_VARIABLE:
            return replace(fresh, id=old.record.id)
        return replace(old.record, disabled=None, expires_at=None)

    def _changed(self, id: str, old: _Stored | None, new: _Stored | None) -> None:
        if old and new and _rights(old) == _rights(new):
            return
        before = self._live.get(old.digest) if old else None
        if old and before and before.id == id:
            del self._live[old.digest]
            self._timed.discard(before)
            self._changes.pop(before).fire(None)
        if new and not new.deleted and not new.record.disabled:
            key = self._live[new.digest] = _caller(new.record)
            self._changes[key] = Latch()


def _rights(stored: _Stored) -> _Stored:
    return replace(stored, record=replace(stored.record, description=None))


def _caller(record: KeyRecord) -> Key:
    expires = datetime.fromisoformat(record.expires_at).timestamp() if record.expires_at else math.inf
    return Key(record.id, record.owner, Scopes(record.scopes), record.register_paths, expires)


def _new_secret() -> str:
    return f"tbk_{secrets.token_urlsafe(16)}"


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
