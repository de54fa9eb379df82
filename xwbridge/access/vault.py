"""The instance's own keys: one ring encrypts what is stored, the other seals tokens that clients hold.

The database has them only wrapped by the root key, so a copy of the database alone gives no secret away.
"""

import hashlib
import uuid
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from sqlalchemy import Connection, select
from sqlalchemy.exc import IntegrityError
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from xwbridge.access.rings import Material, Ring, Target, new_material
from xwbridge.access.root_key import WrongRootKey, root_ring
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.records import Records
from xwbridge.storage.schema.management import rings
from xwbridge.wire import json
from xwbridge.wire.shapes import Shape, timestamp

T = TypeVar("T")
Phase = Literal["secrets", "mailbox", "verify"]

_ROW = "instance"

log = Logger()


class Job(Shape, frozen=True):
    """The re-encryption that follows a rotation."""

    id: str
    target_key_id: str
    phase: Phase
    status: Literal["running", "failed", "completed"]
    changed: int
    error: str | None = None


class Keys(Shape, frozen=True):
    encryption: Material
    signing: Material
    revision: int = 1
    #: By key id, in epoch seconds.
    retire_after: dict[str, float] = {}
    #: Oldest first. Only the last can be unfinished.
    jobs: tuple[Job, ...] = ()

    @property
    def open_job(self) -> Job | None:
        return self.jobs[-1] if self.jobs and self.jobs[-1].status != "completed" else None

    def ring(self, target: Target) -> Material:
        return self.encryption if target == "encryption" else self.signing


class _Stored(Shape, frozen=True):
    instance_id: str
    #: `Keys`, under the root key.
    wrapped: bytes
    # These are in the clear for a restore, which has no root key to open the rest.
    revision: int
    retire_after: dict[str, float]
    #: By key id, oldest first.
    digests: dict[Target, dict[str, str]]


class Backup(Shape, frozen=True):
    version: Literal[1]
    instance_id: str
    exported_at: str
    keyring: Material
    store_token_keyring: Material
    #: The signing key that seals the state of an OAuth sign-in. A restore finds it in its ring.
    oauth_key: bytes
    signing_retire_after: dict[str, str] | None = None

    def __repr__(self) -> str:
        return f"<backup of {self.instance_id}>"


class UnfitBackup(Exception):
    """The backup cannot open this database. The text is safe to show."""


class Vault:
    """Make it before the reactor runs. Raises `WrongRootKey`, or another `ConfigError`."""

    def __init__(self, clock: Any, database: Database, data_dir: Path) -> None:
        self._clock = clock
        self._watchers: list[Callable[[], object]] = []
        is_new = stored_instance_id(database) is None
        self._root = root_ring(data_dir, may_create=is_new)
        if is_new:
            first = _wrap(self._root, str(uuid.uuid4()), Keys(new_material(), new_material()))
            with suppress(IntegrityError):  # Another replica was quicker.
                database.at_start(_create_txn, first)
        self._stored = Records(database, rings, _Stored, self._changed)
        self.instance_id = self._stored.all[_ROW].instance_id
        if (keys := self._unwrap()) is None:
            raise WrongRootKey(data_dir)
        self.keys = keys
        self.encryption, self._signing = Ring(keys.encryption), Ring(keys.signing)

    def seal(self, purpose: str, value: object, seconds: float | None = None) -> str:
        """A URL-safe token that its holder can neither read nor alter, good for `seconds` or for ever."""
        expires = None if seconds is None else self._clock.seconds() + seconds
        return _text(self._signing.encrypt(purpose, json.encode((expires, value))))

    def unseal(self, purpose: str, token: str, shape: type[T]) -> T | None:
        """The value, unless the token is forged, expired, or sealed for another purpose."""
        try:
            sealed = urlsafe_b64decode(token + "==")
        except ValueError:
            return None
        # Base64 decoding forgives stray characters, which would give one token many spellings.
        if _text(sealed) != token or (plain := self._signing.decrypt(purpose, sealed)) is None:
            return None
        expires, value = json.decode(plain, tuple[float | None, msgspec.Raw])
        return json.decode(value, shape) if expires is None or self._clock.seconds() < expires else None

    def change(self, decide: Callable[[Keys], Keys]) -> Deferred[None]:
        """Commit what `decide` makes of the current keys. It may raise to refuse."""

        def rewrapped() -> dict[str, _Stored]:
            if (keys := self._unwrap()) is None:
                raise StorageFailure("this replica's root key no longer opens the instance's keys")
            return {_ROW: _wrap(self._root, self.instance_id, decide(keys))}

        return self._stored.change(rewrapped)

    def watch(self, watcher: Callable[[], object]) -> None:
        """For a part that keeps what it has decrypted: a replica may hear of a value before its key."""
        self._watchers.append(watcher)

    def backup(self) -> Backup:
        signing, now = self.keys.signing, timestamp(self._clock.seconds())
        ends = {id: timestamp(end) for id, end in self.keys.retire_after.items() if id in signing.keys}
        oauth_key = signing.keys[signing.active_key_id]
        return Backup(1, self.instance_id, now, self.keys.encryption, signing, oauth_key, ends or None)

    def _unwrap(self) -> Keys | None:
        plain = self._root.decrypt(f"rings {self.instance_id}", self._stored.all[_ROW].wrapped)
        return None if plain is None else json.decode(plain, Keys)

    def _changed(self, *_: object) -> None:
        if (keys := self._unwrap()) is None:
            log.error("The instance's keys have a new root key; restart this replica with it")
            return
        self.keys = keys
        self.encryption.load(keys.encryption)
        self._signing.load(keys.signing)
        for watcher in self._watchers:
            watcher()


def stored_instance_id(database: Database) -> str | None:
    """Whose database this is, or None if no instance has used it. Blocks, and needs no root key."""
    stored = database.at_start(_stored_txn)
    return stored.instance_id if stored else None


def restore(database: Database, data_dir: Path, backup: Backup) -> None:
    """Wrap the backup's keys under the present root key, which is made if there is none.

    Blocks. Raises `UnfitBackup`, having changed nothing. A key that was revoked or retired since the
    backup stays so, and links that a later signing key sealed stop working.
    """
    stored = database.at_start(_stored_txn)
    if stored is None:
        raise UnfitBackup("The database is empty")
    if stored.instance_id != backup.instance_id:
        raise UnfitBackup("The backup belongs to another instance than the database")
    encryption = _still_current(backup.keyring, stored.digests["encryption"])
    if missing := stored.digests["encryption"].keys() - encryption.keys():
        raise UnfitBackup(f"The backup lacks encryption key {min(missing)}; use one made after its rotation")
    signing = _still_current(backup.store_token_keyring, stored.digests["signing"]) or new_material().keys
    keys = Keys(_newest_active(encryption), _newest_active(signing), stored.revision + 1, stored.retire_after)
    rewrapped = _wrap(root_ring(data_dir, may_create=True), stored.instance_id, keys)
    database.at_start(lambda connection: connection.execute(rings.update(), {"body": json.encode(rewrapped)}))


def _wrap(root: Ring, instance_id: str, keys: Keys) -> _Stored:
    wrapped = root.encrypt(f"rings {instance_id}", json.encode(keys))
    digests: dict[Target, dict[str, str]]
    digests = {"encryption": _digests(keys.encryption), "signing": _digests(keys.signing)}
    return _Stored(instance_id, wrapped, keys.revision, keys.retire_after, digests)


def _digests(material: Material) -> dict[str, str]:
    return {id: hashlib.sha256(key).hexdigest() for id, key in material.keys.items()}


def _still_current(offered: Material, digests: dict[str, str]) -> dict[str, bytes]:
    theirs = _digests(offered)
    return {id: offered.keys[id] for id, digest in digests.items() if theirs.get(id) == digest}


def _newest_active(keys: dict[str, bytes]) -> Material:
    return Material(list(keys)[-1], keys)


def _stored_txn(connection: Connection) -> _Stored | None:
    body = connection.scalar(select(rings.c.body))
    return json.decode(body, _Stored) if body else None


def _create_txn(connection: Connection, stored: _Stored) -> None:
    connection.execute(rings.insert(), {"id": _ROW, "body": json.encode(stored)})


def _text(sealed: bytes) -> str:
    return urlsafe_b64encode(sealed).rstrip(b"=").decode()
