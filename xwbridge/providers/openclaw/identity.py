"""The device key. The gateway pairs with it, and by it lets us abort our runs after a reconnect."""

import base64
import hashlib
import os
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from xwbridge.config import ConfigError


class Device:
    def __init__(self, path: Path) -> None:
        """Loads the key at `path`, after making one if there is none."""
        try:
            if not path.exists():
                _generate(path)
            key = serialization.load_pem_private_key(path.read_bytes(), None)
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise ConfigError(f"{path}: not an Ed25519 key; restore the file, or delete it and pair again")
        self._key = key
        self._public = key.public_key().public_bytes_raw()
        self.id = hashlib.sha256(self._public).hexdigest()

    def proof(
        self, client: dict[str, str], scopes: tuple[str, ...], token: str, nonce: str, signed_at: int
    ) -> dict[str, object]:
        """The `device` member of a `connect` request."""
        who = f"{self.id}|{client['id']}|{client['mode']}|operator|{','.join(scopes)}"
        statement = f"v3|{who}|{signed_at}|{token}|{nonce}|{client['platform']}|"
        return {
            "id": self.id,
            "publicKey": _unpadded(self._public),
            "signature": _unpadded(self._key.sign(statement.encode())),
            "signedAt": signed_at,
            "nonce": nonce,
        }


def _generate(path: Path) -> None:
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb", buffering=0) as file:
        file.write(pem)
        os.fsync(file.fileno())
    draft.replace(path)


def _unpadded(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()
