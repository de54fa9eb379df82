"""The commands of `system/storage`."""

from xwbridge.nodes.context.mounts import pinned_backend
from xwbridge.storage.backends import LOCAL
from xwbridge.system.storage.catalogue import Buckets
from xwbridge.system.storage.shapes import Activate, NewBackend, Rekey, Seen, Which
from xwbridge.tree.commands import OK, Call, NoArguments, command
from xwbridge.tree.errors import conflict
from xwbridge.tree.node import Handler
from xwbridge.tree.registry import Registry

_BACKEND = "{id, name, endpoint, bucket, region, revision, active, activeRevision, validated, validation?}"


class StorageCommands(Handler):
    """The back ends that keep objects, contexts and artifacts"""

    def __init__(self, buckets: Buckets, registry: Registry) -> None:
        self._buckets, self._mounts = buckets, registry.mounts

    @command("admin", effect="read", returns=f"{{items: [{_BACKEND}]}}")
    async def list_(self, arguments: NoArguments, call: Call) -> object:
        """List the back ends. `local` is the data directory."""
        return {"items": [self._view(id) for id in self._buckets.ids()]}

    @command("admin", effect="read", returns=_BACKEND)
    async def get(self, arguments: Which, call: Call) -> object:
        """Describe a back end. Its credentials are never shown."""
        return self._view(arguments.id)

    @command("admin", effect="write", returns=_BACKEND)
    async def write(self, arguments: NewBackend, call: Call) -> object:
        """Add an S3 bucket. Nothing goes there until it is tested and activated."""
        return self._view(await self._buckets.add(arguments.name, arguments.connection))

    @command("admin", effect="write", returns=_BACKEND)
    async def test(self, arguments: Seen, call: Call) -> object:
        """Write, read, conditionally replace and delete a small object, and record what worked."""
        await self._buckets.test(arguments)
        return self._view(arguments.id)

    @command("admin", effect="write", returns=_BACKEND)
    async def activate(self, arguments: Activate, call: Call) -> object:
        """Send new objects, artifacts and mounts to this back end. Older ones stay where they are."""
        await self._buckets.activate(arguments)
        return self._view(arguments.id)

    @command("admin", effect="write", returns=_BACKEND)
    async def update(self, arguments: Rekey, call: Call) -> object:
        """Replace a back end's credentials, if the new ones pass the test."""
        await self._buckets.rekey(arguments)
        return self._view(arguments.id)

    @command("admin", effect="destructive")
    async def delete(self, arguments: Seen, call: Call) -> object:
        """Forget a back end that is not active and that nothing refers to."""
        backends, active_revision = self._buckets.backends, self._buckets.catalogue.active_revision

        def check() -> None:
            self._buckets.own(arguments)
            if backends.active == arguments.id:
                raise conflict("This back end is active; activate another first")
            if self._buckets.catalogue.active_revision != active_revision:
                raise conflict("The active back end changed meanwhile; try again")
            if any(pinned_backend(mount.node) == arguments.id for mount in self._mounts.values()):
                raise conflict("A context or skill hub is mounted on this back end")

        check()
        if held := await backends.holdings(arguments.id):
            raise conflict(f"This back end still holds {', '.join(held)}")
        await backends.vacate(arguments.id)
        await self._buckets.remove(arguments.id, check)
        return OK

    def _view(self, id: str) -> object:
        backend = self._buckets.find(id)
        view: dict[str, object] = {
            "id": id,
            "name": backend.name,
            "endpoint": backend.endpoint,
            "bucket": backend.bucket,
            "region": backend.region,
            "revision": backend.revision,
            "active": id == self._buckets.backends.active,
            "activeRevision": self._buckets.catalogue.active_revision,
            "credentialConfigured": id != LOCAL,
            "credentialGeneration": backend.credential_generation,
            "validated": backend.validated,
        }
        if trial := backend.trial:
            outcome = {"at": trial.at, "checks": trial.checks, "cleanupSucceeded": trial.cleanup_succeeded}
            view["validation"] = outcome
        return view
