"""The registration rule, which every writer of nodes passes."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from xwbridge.access.keys import Key
from xwbridge.access.secrets import is_internal
from xwbridge.observe import audit
from xwbridge.tree import paths
from xwbridge.tree.errors import conflict, denied, invalid, not_found, parse, unavailable
from xwbridge.tree.mount import Mount
from xwbridge.tree.node import AUTOMATIC, DECLARED, DeviceMark, Node, NodeInput
from xwbridge.tree.quota import within_limit
from xwbridge.tree.registry import Registry
from xwbridge.wire import json
from xwbridge.wire.shapes import timestamp

_SECRET_REFERENCES = ("authRef", "skRef", "clientSecretRef")


class Registrar:
    def __init__(self, clock: Any, registry: Registry) -> None:
        self._clock, self._registry = clock, registry

    def permit(self, key: Key, path: str) -> Node | None:
        """Raises unless `key` may write or remove this normalised path. Returns what is there now."""
        audit.note(subject=path)
        if not path:
            raise invalid("The root cannot be registered")
        if key.register_paths is not None and not any(paths.is_within(path, p) for p in key.register_paths):
            raise denied(f"`{path}` is outside this key's `registerPaths`")
        if (root := path.partition("/")[0]) in paths.RESERVED_ROOTS:
            raise denied(f"`{root}` is a reserved root")
        if not key.may("register", path):
            raise denied(f"This key lacks `register` on `{path}`")
        audit.note(change=True)
        if (mount := self._registry.mounts.get(path)) is None:
            return None
        if mount.node.registered_by == DECLARED:
            raise conflict(f"`{path}` is declared in the configuration file; change it there")
        if mount.node.registered_by not in (key.id, AUTOMATIC) and not key.may("admin", path):
            raise conflict(f"`{path}` was registered by another key")
        return mount.node

    async def write(self, key: Key, given: NodeInput) -> Node:
        path = paths.normalise(given.path)
        return await self._write(key, replace(given, path=path), lambda: self.permit(key, path))

    async def update(self, key: Key, path: str, patch: dict[str, Raw]) -> Node:
        """Each field of `patch` replaces the node's own."""
        if (old := self.permit(key, path)) is None:
            raise not_found()
        if old.device:
            raise conflict(f"`{path}` is written by a device; change it there")
        fields = json.encode(NodeInput(path, old.kind, old.description, old.config, old.virtualize))
        merged = parse(json.encode(json.decode(fields, dict[str, Raw]) | patch), NodeInput, "patch")
        if paths.normalise(merged.path) != path:
            raise invalid("A node's path cannot change; write a new node and delete this one")

        def unchanged() -> Node:
            if self.permit(key, path) is not old:
                raise conflict(f"`{path}` was changed meanwhile")
            return old

        return await self._write(key, replace(merged, path=path), unchanged)

    async def delete(self, key: Key, path: str) -> None:
        def decide() -> dict[str, None]:
            if self.permit(key, path) is None:
                raise not_found()
            if self._registry.children(path):
                raise conflict(f"`{path}` has children; delete them first")
            return {path: None}

        await self._registry.commit(decide)

    async def write_for_device(
        self, key: Key, device: DeviceMark, given: list[NodeInput], obsolete: Callable[[], list[str]]
    ) -> None:
        """Write all of a hello's nodes or none, and remove `obsolete`. Paths are normalised."""
        nodes = [self._record(key, each, self.permit(key, each.path), device) for each in given]
        current = [node for node in nodes if self._is_current(node)]

        def decide() -> list[str]:
            if not all(map(self._is_current, current)):
                raise unavailable("The device's nodes were changed meanwhile", retryable=True)
            removed = obsolete()
            for path in (*removed, *(node.path for node in nodes)):
                self.permit(key, path)
            return removed

        await self._store(key, [node for node in nodes if not self._is_current(node)], decide)

    def _is_current(self, node: Node) -> bool:
        mount = self._registry.mounts.get(node.path)
        return mount is not None and replace(mount.node, updated_at=node.updated_at) == node

    async def _write(self, key: Key, given: NodeInput, permit: Callable[[], Node | None]) -> Node:
        def decide() -> list[str]:
            permit()
            return []

        [mount] = await self._store(key, [self._record(key, given, permit())], decide)
        return mount.node

    def _record(self, key: Key, given: NodeInput, old: Node | None, device: DeviceMark | None = None) -> Node:
        now = timestamp(self._clock.seconds())
        node = Node(
            path=given.path,
            kind=given.kind,
            description=given.description,
            registered_by=key.id,
            created_at=old.created_at if old and old.registered_by != AUTOMATIC else now,
            updated_at=now,
            config=given.config,
            virtualize=given.virtualize,
            trusted=key.may("admin", given.path),
            device=device,
        )
        node = within_limit(node)
        _permit_secrets(key, node.config or {})
        return node

    async def _store(self, key: Key, nodes: list[Node], decide: Callable[[], list[str]]) -> list[Mount]:
        """`decide` runs just before the commit. It may raise, and gives the paths to remove."""
        mounts = [self._registry.open(node, key) for node in nodes]

        def changes() -> dict[str, Mount | None]:
            changed = {mount.path: mount for mount in mounts} | dict.fromkeys(decide())
            going = [old.node for path in changed if (old := self._registry.mounts.get(path))]
            self._registry.quota.check(key.id, going, [mount.node for mount in mounts])
            return changed

        try:
            for mount in mounts:
                await mount.handler.check()
            await self._registry.commit(changes)
        except Exception:
            for mount in mounts:
                if self._registry.mounts.get(mount.path) is not mount:
                    await mount.close()
            raise
        return mounts


def shown(key: Key, node: Node) -> Node:
    """The record as `key` gets it. A config holds addresses, headers and hidden tools: it is for writers."""
    if key.may("register", node.path) or key.may("admin", node.path):
        return replace(node, trusted=False, device=None)
    return replace(node, trusted=False, device=None, config=None, virtualize=None)


def _permit_secrets(key: Key, config: dict[str, Raw]) -> None:
    plain = parse(json.encode(config), dict[str, Any], "config")
    tables = [plain, *(value for value in plain.values() if isinstance(value, dict))]
    for field, name in ((field, table.get(field)) for table in tables for field in _SECRET_REFERENCES):
        if isinstance(name, str) and not key.may("admin", "system/secret"):
            raise denied(f"`{field}` needs `admin` on system/secret")
        if isinstance(name, str) and (not name or is_internal(name)):
            raise invalid(f"`{field}` must name a secret, and no secret's name is empty or has `:`")
