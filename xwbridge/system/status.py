"""`system/status`."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta
from twisted.internet.defer import Deferred

from xwbridge import __version__
from xwbridge.agents.provider import Provider
from xwbridge.observe import audit
from xwbridge.system.probes import StorageProbes
from xwbridge.tree import permissions
from xwbridge.tree.commands import Call, NoArguments, command
from xwbridge.tree.health import UpstreamHealth
from xwbridge.tree.node import Handler
from xwbridge.tree.registry import Registry
from xwbridge.wire.link import STARTING
from xwbridge.wire.shapes import Shape, Strict


class Check(Strict, frozen=True):
    max_age_sec: Annotated[int, Meta(ge=0, le=3600, description="How old a finding may be.")] = 30


class Part(Shape, frozen=True):
    name: str
    state: Literal["ok", "failing", "checking"]
    reason: str | None = None
    kind: str | None = None
    label: str | None = None


class StatusCommands(Handler):
    """The gateway's version, size and health"""

    def __init__(
        self,
        clock: Any,
        registry: Registry,
        providers: Mapping[str, Provider],
        storage: StorageProbes,
        scrub: Callable[[str], str],
    ) -> None:
        self._mounts, self._providers, self._storage, self._scrub = registry.mounts, providers, storage, scrub
        self._upstreams = UpstreamHealth(clock)

    @command("read", effect="read", returns="{healthy, version, nodeCount}")
    async def get(self, arguments: NoArguments, call: Call) -> object:
        """Report the version, and how many nodes this key may read."""
        count = sum(call.key.may("read", path) for path in self._mounts)
        return {"healthy": True, "version": __version__, "nodeCount": count}

    @command("read", effect="read", returns="{healthy, version, agents, upstreams, storage}")
    async def health(self, arguments: Check, call: Call) -> object:
        """Check the storage, and each agent and upstream that this key may use."""
        if arguments.max_age_sec >= Check().max_age_sec:
            audit.note(action="")  # Dashboards and monitors ask all day, which would bury real entries.
        key, storage = call.key, Deferred.fromCoroutine(self._storage.problems())
        mounts = [mount for _, mount in sorted(self._mounts.items()) if permissions.is_listed(key, mount)]
        upstreams = await self._upstreams.problems(mounts, arguments.max_age_sec)
        parts = {
            "agents": [
                self._part(
                    name,
                    None if provider.problem == STARTING else provider.problem,
                    provider.settings.protocol,
                    provider.label,
                )
                for name, provider in self._providers.items()
                if key.may("read", f"agents/{name}") and key.may("call", f"agents/{name}")
            ],
            "upstreams": [
                self._part(mount.path, problem, "device" if mount.node.device else mount.node.kind)
                for mount, problem in upstreams.items()
            ],
            "storage": [self._part(name, problem) for name, problem in (await storage).items()],
        }
        healthy = all(part.state != "failing" for group in parts.values() for part in group)
        return {"healthy": healthy, "version": __version__, **parts}

    def _part(
        self, name: str, problem: str | None, kind: str | None = None, label: str | None = None
    ) -> Part:
        if problem:
            return Part(name, "failing", self._scrub(problem), kind, label)
        return Part(name, "checking" if problem is None else "ok", None, kind, label)
