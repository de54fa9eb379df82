"""`system/store`."""

from collections.abc import Callable
from secrets import token_urlsafe
from typing import Any, Literal

from xwbridge.access.vault import Vault
from xwbridge.storage import objects
from xwbridge.storage.backends import Backends
from xwbridge.storage.blobs import Blob, NoSuchBlob
from xwbridge.storage.database import Database
from xwbridge.storage.objects import StoredObject
from xwbridge.system.store.shapes import Declaration, OfObject, OfShare, OfUpload, Share, descriptor
from xwbridge.system.store.uploads import Uploads
from xwbridge.tree.commands import OK, Call, command
from xwbridge.tree.errors import HtbpError, invalid, not_found
from xwbridge.tree.node import Handler
from xwbridge.tree.oversight import OverseenKey
from xwbridge.tree.paging import Paged, Pager
from xwbridge.tunables import Current
from xwbridge.wire.shapes import timestamp

LinkKind = Literal["refs", "shares"]

_OBJECT = "{uri, status, contentType, size, owner, createdAt, updatedAt, readyAt, filename?, checksum?}"


class Store(Handler):
    """Upload files, and fetch or share them by short-lived links"""

    def __init__(
        self,
        clock: Any,
        database: Database,
        backends: Backends,
        vault: Vault,
        tunables: Current,
        clients_url: Callable[[], str] = str,
    ) -> None:
        """`clients_url` gives the daemon's address for people, or nothing if it has none."""
        self._clients_url = clients_url
        self.uploads = Uploads(clock, database, backends, vault, tunables)
        self._clock, self._database, self._backends = clock, database, backends
        self._vault, self._pager, self._tunables = vault, Pager(vault), tunables

    @command(
        "write", effect="write", returns="{uploadId, objectUri, method, url, headers, maxBytes, expiresAt}"
    )
    async def create_upload(self, arguments: Declaration, call: Call) -> object:
        """Begin an upload. Then PUT the bytes to `url`, with `headers` and without your key."""
        return await self.uploads.create(arguments, call.key, _origin(call))

    @command("write", effect="write", returns=_OBJECT)
    async def complete_upload(self, arguments: OfUpload, call: Call) -> object:
        """Get the object that an upload made, in case the answer to the PUT was lost."""
        return await self.uploads.complete(call.key.owner, arguments.upload_id)

    @command("write", effect="write")
    async def abort_upload(self, arguments: OfUpload, call: Call) -> object:
        """End an upload that has made no object."""
        await self.uploads.abort(call.key.owner, arguments.upload_id)
        return OK

    @command("read", effect="read", returns=_OBJECT)
    async def stat(self, arguments: OfObject, call: Call) -> object:
        """Describe one of your objects."""
        return descriptor(await self._owned(arguments, call))

    @command("read", effect="read", returns=f"A page of {_OBJECT}")
    async def list_(self, arguments: Paged, call: Call) -> object:
        """List your objects, newest first."""
        owner = call.key.owner
        return await self._pager.newest_first(
            f"store {owner}",
            arguments.opts,
            lambda before, count: self._database.read(objects.list_txn, owner, before, count),
            descriptor,
        )

    @command("read", effect="read", returns="{$ref, uri, contentType, size, expiresAt}")
    async def read(self, arguments: OfObject, call: Call) -> object:
        """Get a short-lived URL that serves the object's bytes. Anyone who has the URL can fetch it."""
        stored = await self._owned(arguments, call)
        link = self._link("refs", stored.id, self._tunables().store_read_ttl_sec, call)
        return link | {"uri": arguments.uri, "contentType": stored.content_type, "size": stored.size}

    @command("write", effect="write", returns="{shareId, uri, $ref, expiresAt}")
    async def share(self, arguments: Share, call: Call) -> object:
        """Get a URL to hand to someone else, which `revoke_share` can end early."""
        longest = self._tunables().store_share_ttl_sec
        if (seconds := arguments.ttl_sec or longest) > longest:
            raise invalid(f"`ttlSec` may be at most {longest}")
        self._database.require_room()
        id, expires_at = token_urlsafe(18), self._clock.seconds() + seconds
        if not await self._database.write(objects.share_txn, call.key.owner, arguments.id, id, expires_at):
            raise _absent()
        return self._link("shares", id, seconds, call) | {"shareId": id, "uri": arguments.uri}

    @command("write", effect="write")
    async def revoke_share(self, arguments: OfShare, call: Call) -> object:
        """Make a share's URL stop working."""
        if not await self._database.write(objects.revoke_share_txn, call.key.owner, arguments.share_id):
            raise not_found("There is no such share, or it belongs to another owner")
        return OK

    @command("write", effect="destructive")
    async def delete(self, arguments: OfObject, call: Call) -> object:
        """Delete one of your objects. Every link to it stops working."""
        if not await self._backends.write(objects.delete_txn, call.key.owner, arguments.id):
            raise _absent()
        return OK

    async def follow(self, kind: LinkKind, token: str) -> tuple[StoredObject, Blob]:
        """Raises `NoSuchBlob`, whatever is wrong with the link."""
        id = self._vault.unseal(f"store {kind}", token, str)
        find = objects.get_txn if kind == "refs" else objects.shared_txn
        stored = await self._database.read(find, id) if id else None
        if stored is None or stored.blob is None:
            raise NoSuchBlob
        return stored, await self._backends[stored.backend].open(stored.blob)

    async def _owned(self, arguments: OfObject, call: Call) -> StoredObject:
        stored = await self._database.read(objects.get_txn, arguments.id)
        if stored is None or (stored.owner, stored.status) != (call.key.owner, "ready"):
            raise _absent()
        return stored

    def _link(self, kind: LinkKind, id: str, seconds: float, call: Call) -> dict[str, object]:
        base = self._base_for_others(call) if kind == "shares" else _origin(call)
        url = f"{base}/~store/{kind}/{self._vault.seal(f'store {kind}', id, seconds)}"
        return {"$ref": url, "expiresAt": timestamp(self._clock.seconds() + seconds)}

    def _base_for_others(self, call: Call) -> str:
        """They may not reach us by the caller's address, least of all by the agents' port."""
        return (isinstance(call.key, OverseenKey) and self._clients_url()) or call.base_url()


def link_origin(own_origin: str, base_url: str) -> str:
    """Clients refuse a URL on another host than they called. A proxy may hide the scheme, though."""
    scheme, _, rest = base_url.partition("://")
    host = own_origin.partition("://")[2]
    return f"{scheme}://{host}" if rest.partition("/")[0].lower() == host.lower() else own_origin


def _origin(call: Call) -> str:
    return link_origin(call.origin(), call.base_url()) if call.origin else call.base_url()


def _absent() -> HtbpError:
    return not_found("There is no such object, or it belongs to another owner")
