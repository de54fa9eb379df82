"""The registered plugins, and the tokens that we send them."""

from collections.abc import Callable

from xwbridge.access.keys import Keyring
from xwbridge.access.secrets import Secrets
from xwbridge.nodes.plugin.client import PluginClient
from xwbridge.nodes.plugin.contract import Bearer, Export, Manifest
from xwbridge.storage.database import Database
from xwbridge.storage.records import Records
from xwbridge.storage.schema.plugins import plugins
from xwbridge.tree.errors import conflict, unavailable
from xwbridge.tree.upstreams import Authenticated, Upstreams
from xwbridge.wire.lock import Lock
from xwbridge.wire.shapes import Shape


class Plugin(Shape, frozen=True):
    manifest: Manifest
    exports: tuple[Export, ...]
    #: The key behind a platform token.
    key_id: str | None = None


class Plugins:
    def __init__(
        self,
        database: Database,
        keyring: Keyring,
        secrets: Secrets,
        upstreams: Upstreams,
        client: PluginClient,
    ) -> None:
        self.client, self.upstreams = client, upstreams
        #: Each hears the id of a plugin that has changed.
        self.watchers: set[Callable[[str], None]] = set()
        self._keyring, self._secrets = keyring, secrets
        self._stored = Records(database, plugins, Plugin, self._changed)
        self._lock = Lock()
        self.all = self._stored.all

    async def save(
        self, manifest: Manifest, exports: tuple[Export, ...], *, patched: Plugin | None
    ) -> str | None:
        """Returns the platform token, if it is new. A plugin that was only `patched` keeps its own."""
        async with self._lock:
            id, token = manifest.id, None
            old = self.all.get(id)
            if patched and patched is not old:
                raise conflict(f"The plugin `{id}` was changed meanwhile")
            key_id = None if isinstance(manifest.auth, Bearer) or not patched else patched.key_id
            if key_id is None and not isinstance(manifest.auth, Bearer):
                key, token = await self._keyring.create(f"plugin:{id}", (), description="A plugin's token")
                key_id = key.id
                await self._secrets.set(_token_name(id), token)
            await self._replace(id, Plugin(manifest, exports, key_id))
            return token

    async def delete(self, id: str) -> None:
        async with self._lock:
            await self._replace(id, None)

    def authorization(self, manifest: Manifest) -> dict[str, str]:
        """The header by which a plugin knows us."""
        if isinstance(manifest.auth, Bearer):
            return self.upstreams.credentials(Authenticated(auth_ref=manifest.auth.secret_ref))
        token = self._secrets.get(_token_name(manifest.id))
        if token is None or self._keyring.authenticate(token.encode()) is None:
            raise unavailable(f"The token of the plugin `{manifest.id}` was revoked; write the plugin again")
        return {"Authorization": f"Bearer {token}"}

    async def _replace(self, id: str, new: Plugin | None) -> None:
        old, key_id = self.all.get(id), new.key_id if new else None
        # Revoking comes first, so that a crash halfway leaves no token that nothing lists.
        if old and old.key_id and old.key_id != key_id:
            await self._keyring.delete(old.key_id)
        if key_id is None:
            await self._secrets.delete(_token_name(id))
        await self._stored.put(id, new)

    def _changed(self, id: str, old: Plugin | None, new: Plugin | None) -> None:
        for watcher in list(self.watchers):
            watcher(id)


def _token_name(id: str) -> str:
    return f"plugin:{id}"
