"""One node's tie to an export of a plugin. It is looked up at each use, so it follows the plugin."""

import uuid
from base64 import urlsafe_b64encode
from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Raw

from xwbridge.access.keys import Key
from xwbridge.nodes.plugin.contract import Export, Field, Manifest, Profile
from xwbridge.nodes.plugin.registry import Plugins
from xwbridge.tree.errors import HtbpError, invalid, unavailable
from xwbridge.tree.node import Node
from xwbridge.tree.upstreams import MIN_SECRET_LENGTH, censored
from xwbridge.wire import json

#: Servers commonly refuse headers that come to more than 8 or 16 KiB.
MAX_MOUNT_CONFIG_BYTES = 4096


class PluginConfig(Protocol):
    @property
    def provider(self) -> str: ...
    @property
    def export(self) -> str | None: ...
    @property
    def auth_ref(self) -> str | None: ...
    @property
    def provider_config(self) -> dict[str, Raw] | None: ...


class Binding:
    def __init__(self, plugins: Plugins, node: Node, config: PluginConfig, profile: Profile) -> None:
        self._plugins, self._node, self._config, self._profile = plugins, node, config, profile

    def start(self, changed: Callable[[], None]) -> None:
        self._on_change = changed
        self._plugins.watchers.add(self._changed)

    def close(self) -> None:
        self._plugins.watchers.discard(self._changed)

    def check(self) -> Export:
        """Raises `invalid_argument` if the node's config does not suit the export."""
        try:
            _, export = self.resolve()
            self.credential(export)
        except HtbpError as error:
            raise invalid(error.message) from None
        given = self._config.provider_config or {}
        if len(json.encode(given)) > MAX_MOUNT_CONFIG_BYTES:
            raise invalid(
                f"`providerConfig` travels in a header, so has at most {MAX_MOUNT_CONFIG_BYTES} bytes"
            )
        for field in export.mount_config_fields or ():
            if field.required and bytes(given.get(field.key, b"null")) in (b"null", b'""'):
                raise invalid(f"This export needs `{field.key}` in `providerConfig`")
        return export

    def resolve(self) -> tuple[Manifest, Export]:
        """Raises `unavailable`."""
        name, wanted = self._config.provider, self._config.export
        if (plugin := self._plugins.all.get(name)) is None:
            raise unavailable(f"`provider` is `{name}`, but no such plugin is registered; see system/plugin")
        if not plugin.manifest.enabled:
            raise unavailable(f"The plugin `{name}` is disabled")
        found = [export for export in plugin.exports if wanted in (None, export.id)]
        if len(found) != 1:
            ids = ", ".join(export.id for export in plugin.exports)
            raise unavailable(f"`export` must name one of the exports of the plugin `{name}`: {ids}")
        if found[0].profile != self._profile:
            raise unavailable(
                f"The export is {found[0].profile}, which a {self._node.kind} node cannot mount"
            )
        return plugin.manifest, found[0]

    def credential(self, export: Export) -> str | None:
        """What `authRef` names, checked against what the export asks for. Raises `unavailable`."""
        reference, auth = self._config.auth_ref, export.auth
        if reference is None:
            if auth is None or auth.required or export.credential_probe:
                raise unavailable("This export needs a credential; name a secret in `authRef`")
            return None
        if auth and auth.kind == "none":
            raise unavailable("This export takes no credential; leave `authRef` out")
        secret = self._plugins.upstreams.secret(reference)
        _check_fields(reference, secret, _oauth_fields(export) or export.credential_fields or ())
        return secret

    async def call(
        self, method: str, arguments: object, caller: Key | None, credential: str | None, *, reads: bool
    ) -> Raw:
        """With no `caller`, we are asking for ourselves."""
        manifest, export = self.resolve()
        authorization = self._plugins.authorization(manifest)
        headers = authorization | {"X-TB-Context": _base64(json.encode(self._context(caller, export)))}
        if credential is not None:
            headers["X-TB-Upstream-Auth"] = _base64(credential.encode())
        try:
            return await self._plugins.client.call(manifest, headers, method, arguments, reads=reads)
        except HtbpError as error:
            raise _scrubbed(error, headers, credential) from None

    def _context(self, caller: Key | None, export: Export) -> dict[str, object]:
        key = caller or Key(self._node.registered_by, "system:gateway")
        context = {
            "keyId": key.id,
            "owner": key.owner,
            "scopes": key.scopes.listed,
            "registerPaths": key.register_paths,
            "traceId": str(uuid.uuid4()),
            "mountPath": self._node.path,
            "mountConfig": self._config.provider_config,
            "exportId": export.id,
        }
        return {name: value for name, value in context.items() if value is not None}

    def _changed(self, plugin_id: str) -> None:
        if plugin_id == self._config.provider:
            self._on_change()


def credential_fields(secret: str) -> dict[str, str]:
    """The text members of a secret that is a JSON object."""
    try:
        members = json.decode(secret.encode(), dict[str, object])
    except ValueError:
        return {}
    return {name: value for name, value in members.items() if value and isinstance(value, str)}


def _oauth_fields(export: Export) -> tuple[Field, ...]:
    if export.oauth is None:
        return ()
    return Field("clientId"), Field("clientSecret", required=export.oauth.client_auth != "none")


def _check_fields(reference: str, secret: str, fields: tuple[Field, ...]) -> None:
    given = credential_fields(secret) if fields else {}
    if missing := [field.key for field in fields if field.required is not False and field.key not in given]:
        raise unavailable(f"The secret `{reference}` must be a JSON object with {', '.join(missing)}")


def _scrubbed(error: HtbpError, headers: Mapping[str, str], credential: str | None) -> HtbpError:
    hidden = [headers["Authorization"].partition(" ")[2], headers.get("X-TB-Upstream-Auth"), credential]
    hidden += credential_fields(credential or "").values()
    message = censored(error.message, (each for each in hidden if each and len(each) >= MIN_SECRET_LENGTH))
    return HtbpError(error.code, message, retryable=error.retryable)


def _base64(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()
