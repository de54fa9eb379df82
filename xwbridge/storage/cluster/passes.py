"""How a replica proves itself to another. The database holds only public keys.

A pass names its target, so whoever has taken over a dead replica's address learns nothing of use.
"""

from collections.abc import Mapping
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from xwbridge.storage.cluster.leases import Member

_KEPT = 1024


@lru_cache(_KEPT)
def issue(key: Ed25519PrivateKey, me: str, target: str) -> str:
    return f"{me}.{key.sign(target.encode()).hex()}"


def holder(shown: str, members: Mapping[str, Member], me: str) -> str | None:
    """The member that issued this pass for `me`."""
    id, _, signature = shown.partition(".")
    return id if id in members and _signed(members[id].public_key, signature, me) else None


@lru_cache(_KEPT)
def _signed(public_key: bytes, signature: str, target: str) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(bytes.fromhex(signature), target.encode())
    except (InvalidSignature, ValueError):
        return False
    return True
