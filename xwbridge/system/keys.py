"""`system/sk`."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict

from xwbridge.access.keys import KeyRecord, Keyring
from xwbridge.access.scopes import MAX_PATTERN_SEGMENTS, Scope
from xwbridge.tree import paths
from xwbridge.tree.commands import OK, Call, command
from xwbridge.tree.errors import invalid, not_found
from xwbridge.tree.node import Handler
from xwbridge.tree.paging import Paged, Pager
from xwbridge.wire.shapes import Strict, timestamp

Owner = Annotated[str, Meta(min_length=1, max_length=256, description="Such as user:ann or agent:crawler")]
ScopeList = Annotated[
    tuple[Scope, ...],
    Meta(max_length=1000, description="In a pattern `*` is one segment and `**` any number. A deny wins"),
]
Description = Annotated[str, Meta(max_length=2000)]
RegisterPaths = Annotated[tuple[str, ...], Meta(description="The key registers nodes only under these")]
Expiry = Annotated[datetime, Meta(tz=True)]


class NewKey(Strict, frozen=True):
    owner: Owner
    scopes: ScopeList
    description: Description | None = None
    register_paths: RegisterPaths | None = None
    expires_at: Expiry | None = None


class KeyPatch(Strict, frozen=True):
    owner: Owner | UnsetType = UNSET
    scopes: ScopeList | UnsetType = UNSET
    description: Description | UnsetType | None = UNSET
    register_paths: RegisterPaths | UnsetType | None = UNSET
    expires_at: Expiry | UnsetType | None = UNSET
    disabled: bool | UnsetType = UNSET


class KeyId(Strict, frozen=True):
    id: str


class KeyUpdate(KeyId, frozen=True):
    patch: KeyPatch


class KeyCommands(Handler):
    """Issue, change and revoke keys"""

    def __init__(self, keyring: Keyring, pager: Pager) -> None:
        self._keyring, self._pager = keyring, pager

    @command("admin", effect="read", returns="A page of keys, oldest first")
    async def list_(self, arguments: Paged, call: Call) -> object:
        """List the keys."""
        return self._pager.page(
            "keys", arguments.opts, self._keyring.records(), lambda k: k.created_at + k.id
        )

    @command("admin", effect="read", returns="The key, without its secret")
    async def get(self, arguments: KeyId, call: Call) -> object:
        """Show one key."""
        return _found(self._keyring.get(arguments.id))

    @command("admin", effect="write", returns="{key, secret}. The secret is never shown again")
    async def write(self, arguments: NewKey, call: Call) -> object:
        """Issue a key."""
        key, secret = await self._keyring.create(**_fields(arguments))
        return {"key": key, "secret": secret}

    @command("admin", effect="write", returns="The key")
    async def update(self, arguments: KeyUpdate, call: Call) -> object:
        """Change or disable a key, with effect from its next request. Null clears an optional field."""
        return _found(await self._keyring.update(arguments.id, **_fields(arguments.patch)))

    @command("admin", effect="destructive")
    async def delete(self, arguments: KeyId, call: Call) -> object:
        """Revoke a key for good."""
        await self._keyring.delete(arguments.id)
        return OK


def _found(record: KeyRecord | None) -> KeyRecord:
    if record is None:
        raise not_found("No key has this id")
    return record


def _fields(given: NewKey | KeyPatch) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(given).items() if value is not UNSET}
    # Such a pattern matches nothing, and a deny that silently does nothing is a hole.
    if any(scope.pattern.count("/") >= MAX_PATTERN_SEGMENTS for scope in fields.get("scopes", ())):
        raise invalid(f"A pattern has at most {MAX_PATTERN_SEGMENTS} segments")
    if fields.get("register_paths"):
        fields["register_paths"] = tuple(map(paths.normalise, fields["register_paths"]))
    if fields.get("expires_at"):
        try:
            fields["expires_at"] = timestamp(fields["expires_at"].timestamp())
        except (ValueError, OverflowError):
            raise invalid("`expiresAt` is out of range") from None
    return fields
