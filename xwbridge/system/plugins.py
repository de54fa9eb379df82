"""`system/plugin`."""

from typing import Annotated, Any

from msgspec import Meta, Raw, to_builtins

from xwbridge.nodes.context.mounts import SHELF_PROVIDERS
from xwbridge.nodes.plugin.contract import Bearer, Export, Manifest
from xwbridge.nodes.plugin.registry import Plugin, Plugins
from xwbridge.tree.commands import OK, Call, command
from xwbridge.tree.errors import HtbpError, denied, invalid, not_found, parse
from xwbridge.tree.node import Handler
from xwbridge.tree.paging import Paged, Pager
from xwbridge.wire import json
from xwbridge.wire.http import Forbidden
from xwbridge.wire.shapes import Strict, timestamp

_VIEW = "The manifest, with the plugin's exports"


class PluginId(Strict, frozen=True):
    id: str


class PluginPatch(PluginId, frozen=True):
    patch: Annotated[dict[str, Raw], Meta(description="Fields of the manifest to replace.")]


class PluginCommands(Handler):
    """HTTP services that speak plugin/v2, whose exports are mounted as tool and context nodes"""

    def __init__(self, clock: Any, plugins: Plugins, pager: Pager) -> None:
        self._clock, self._plugins, self._pager = clock, plugins, pager

    @command("admin", effect="write", returns=f"{_VIEW}, and `pluginToken`, which is shown only here")
    async def write(self, arguments: Manifest, call: Call) -> object:
        """Register a running plugin. Doing so again reads its exports anew and replaces its token."""
        self._permit(arguments, call)
        return await self._save(arguments, await self._probe(arguments), None)

    @command("admin", effect="read", returns="A page of manifests, with their exports")
    async def list_(self, arguments: Paged, call: Call) -> object:
        """List the plugins."""
        views = (_view(plugin.manifest, plugin.exports) for plugin in self._plugins.all.values())
        return self._pager.page("plugins", arguments.opts, views, lambda view: view["id"])

    @command("admin", effect="read", returns=_VIEW)
    async def get(self, arguments: PluginId, call: Call) -> object:
        """Show one plugin."""
        plugin = self._find(arguments.id)
        return _view(plugin.manifest, plugin.exports)

    @command("admin", effect="write", returns=_VIEW)
    async def update(self, arguments: PluginPatch, call: Call) -> object:
        """Change a plugin's manifest. A new endpoint or health path is probed first."""
        plugin = self._find(arguments.id)
        old = plugin.manifest
        new = parse(json.encode(to_builtins(old) | arguments.patch), Manifest, "patch")
        if new.id != old.id:
            raise invalid("A plugin's id cannot change; write a new plugin and delete this one")
        moved = (new.endpoint, new.health_path) != (old.endpoint, old.health_path)
        if moved or new.auth != old.auth:
            self._permit(new, call)
        return await self._save(new, await self._probe(new) if moved else plugin.exports, plugin)

    @command("admin", effect="destructive")
    async def delete(self, arguments: PluginId, call: Call) -> object:
        """Remove a plugin and revoke its token. Nodes that mount it stop working."""
        await self._plugins.delete(arguments.id)
        return OK

    @command("admin", effect="read", returns="{id, healthy, checkedAt}")
    async def health(self, arguments: PluginId, call: Call) -> object:
        """Ask a plugin whether it is healthy."""
        manifest, healthy = self._find(arguments.id).manifest, True
        try:
            await self._plugins.client.check_health(manifest)
        except HtbpError:
            healthy = False
        return {"id": manifest.id, "healthy": healthy, "checkedAt": timestamp(self._clock.seconds())}

    def _permit(self, manifest: Manifest, call: Call) -> None:
        if manifest.id in SHELF_PROVIDERS:
            raise invalid(f"`{manifest.id}` is the name of a built-in provider")
        if isinstance(manifest.auth, Bearer) and not call.key.may("admin", "system/secret"):
            raise denied("`secretRef` needs `admin` on system/secret")
        try:
            self._plugins.client.http.check(manifest.url(manifest.health_path))
        except Forbidden as error:
            raise invalid(f"Bad `endpoint` or `healthPath`: {error}") from None
        if "?" in manifest.endpoint:
            raise invalid("`endpoint` may not have a query")

    async def _probe(self, manifest: Manifest) -> tuple[Export, ...]:
        await self._plugins.client.check_health(manifest)
        return await self._plugins.client.exports(manifest)

    async def _save(self, manifest: Manifest, exports: tuple[Export, ...], patched: Plugin | None) -> object:
        token = await self._plugins.save(manifest, exports, patched=patched)
        return _view(manifest, exports) | ({"pluginToken": token} if token else {})

    def _find(self, id: str) -> Plugin:
        if id not in self._plugins.all:
            raise not_found(f"No plugin has the id `{id}`")
        return self._plugins.all[id]


def _view(manifest: Manifest, exports: tuple[Export, ...]) -> dict[str, Any]:
    return {**to_builtins(manifest), "exports": exports}
