"""The instance's own keys: one ring encrypts what is stored, the other seals tokens that clients hold.

They live in a file apart from the database, so a copy of the database alone gives no secret away.
"""

import os
import secrets
import uuid
from base64 import urlsafe_b64decode, urlsafe_b64encode
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from xwbridge.access.files import read_or_create
from xwbridge.config import ConfigError
from xwbridge.wire import json
from xwbridge.wire.shapes import Shape

T = TypeVar("T")

_NONCE_BYTES = 12


class _Material(Shape, frozen=True):
    active_key_id: str
    keys: dict[str, bytes]


class _File(Shape, frozen=True):
    instance_id: str
    encryption: _Material
    signing: _Material


class Ring:
    """Authenticated encryption. Each ciphertext starts with its key's id and a dot."""

    def __init__(self, material: _Material) -> None:
        self._active = material.active_key_id.encode()
        self._ciphers = {id.encode(): AESGCM(key) for id, key in material.keys.items()}

    def encrypt(self, context: str, plain: bytes) -> bytes:
        """`context` says what this is for, such as the row that holds it. It is not stored."""
        nonce = os.urandom(_NONCE_BYTES)
        return (
            self._active + b"." + nonce + self._ciphers[self._active].encrypt(nonce, plain, context.encode())
        )

    def decrypt(self, context: str, sealed: bytes) -> bytes | None:
        """None if it was altered, is for another context, or its key is gone."""
        id, _, rest = sealed.partition(b".")
        try:
            return self._ciphers[id].decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], context.encode())
        except (KeyError, ValueError, InvalidTag):
            return None


class Vault:
    def __init__(self, clock: Any, data_dir: Path) -> None:
        path = data_dir / "vault.json"
        try:
            file = json.decode(read_or_create(path, _new_file).encode(), _File)
            self.encryption, self._signing = Ring(file.encryption), Ring(file.signing)
        except ValueError:
            raise ConfigError(f"{path} is damaged; restore it from a backup") from None
        self.instance_id = file.instance_id
        self._clock = clock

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


def _text(sealed: bytes) -> str:
    return urlsafe_b64encode(sealed).rstrip(b"=").decode()


def _new_file() -> str:
    def material() -> _Material:
        id = secrets.token_hex(4)
        return _Material(id, {id: AESGCM.generate_key(256)})

    return json.encode(_File(str(uuid.uuid4()), material(), material())).decode()
