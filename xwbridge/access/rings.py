"""Rings of keys: what they hold, and encryption with them."""

import os
import secrets
from collections import Counter
from typing import Literal, Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from xwbridge.wire.shapes import Shape

Target = Literal["encryption", "signing"]

KEY_ID_LENGTH = 8
_NONCE_BYTES = 12


class Undecryptable(Exception):
    """A stored value is damaged. The text says which, and is safe to show to an admin."""


class Holder(Protocol):
    """A part that stores encrypted values."""

    async def references(self) -> Counter[str]:
        """How many there are, by key id."""

    async def renew(self) -> int:
        """Move all to the active key without undoing another's write, and count those moved."""


class Material(Shape, frozen=True):
    active_key_id: str
    keys: dict[str, bytes]

    def __repr__(self) -> str:
        return f"<keys {', '.join(self.keys)}>"


def new_material() -> Material:
    id = secrets.token_hex(KEY_ID_LENGTH // 2)
    return Material(id, {id: AESGCM.generate_key(256)})


def key_id(sealed: bytes) -> str:
    return sealed.partition(b".")[0].decode(errors="replace")


class Ring:
    """Authenticated encryption. Each ciphertext starts with its key's id and a dot."""

    def __init__(self, material: Material) -> None:
        self.load(material)

    def load(self, material: Material) -> None:
        self._ciphers = {id.encode(): AESGCM(key) for id, key in material.keys.items()}
        self._active = material.active_key_id.encode()

    def encrypt(self, context: str, plain: bytes) -> bytes:
        """`context` says what this is for, such as the row that holds it. It is not stored."""
        id, nonce = self._active, os.urandom(_NONCE_BYTES)  # Read once: database threads encrypt too.
        return id + b"." + nonce + self._ciphers[id].encrypt(nonce, plain, context.encode())

    def is_current(self, sealed: bytes) -> bool:
        return sealed.startswith(self._active + b".")

    def renewed(self, context: str, sealed: bytes) -> bytes:
        if (plain := self.decrypt(context, sealed)) is None:
            raise Undecryptable(f"{context} cannot be decrypted; replace or delete it, then resume")
        return self.encrypt(context, plain)

    def decrypt(self, context: str, sealed: bytes) -> bytes | None:
        """None if it was altered, is for another context, or its key is gone."""
        id, _, rest = sealed.partition(b".")
        try:
            return self._ciphers[id].decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], context.encode())
        except (KeyError, ValueError, InvalidTag):
            return None
