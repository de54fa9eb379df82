"""Devices come and go: a hello writes their nodes, and a long absence removes them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred

from xwbridge.access.keys import Key
from xwbridge.nodes.device.frames import Hello
from xwbridge.nodes.device.hello import nodes_of
from xwbridge.nodes.device.hub import Hub, Line
from xwbridge.nodes.device.whereabouts import Whereabouts
from xwbridge.observe import audit
from xwbridge.storage.cluster import Cluster
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.tree import paths
from xwbridge.tree.errors import conflict
from xwbridge.tree.node import DeviceMark, Node
from xwbridge.tree.registrar import Registrar
from xwbridge.tree.registry import Registry
from xwbridge.wire.periodic import Periodic
from xwbridge.wire.waiting import spawn

SWEEP_SECONDS = 30


class Roster(Service):
    """Make it before the reactor runs, and start it after the registry."""

    def __init__(
        self,
        clock: Any,
        database: Database,
        cluster: Cluster,
        registry: Registry,
        registrar: Registrar,
        hub: Hub,
    ) -> None:
        self.permit = registrar.permit
        self._clock, self._cluster, self._registry, self._registrar = clock, cluster, registry, registrar
        self._hub = hub
        self._whereabouts = Whereabouts(clock, database, cluster, hub, registry.announce)
        self.seize = self._whereabouts.seize
        # Not at once: after a long stop, devices get the time to come back.
        self._sweeps = Periodic(clock, lambda: spawn(self._sweep()), at_once=False)

    def reclaim_after(self, seconds: float) -> None:
        """Call it before the start, too."""
        self._reclaim_seconds = seconds
        self._sweeps.every(min(SWEEP_SECONDS, seconds))

    def startService(self) -> None:
        super().startService()
        self._whereabouts.start()
        self._sweeps.startService()

    def stopService(self) -> Deferred[Any]:
        super().stopService()
        self._sweeps.stopService()
        self._whereabouts.stop()
        for line in list(self._hub.lines.values()):
            line.close()
        return spawn(self._save())

    async def enrol(self, key: Key, hello: Hello) -> DeviceMark:
        """Make the tree show what the hello exposes, and nothing that an earlier one did."""
        wanted = f"device/{hello.device_id}" if hello.mount_path is None else hello.mount_path
        device = DeviceMark(hello.device_id, paths.normalise(wanted))
        nodes = nodes_of(device, hello.expose)
        kept = {node.path for node in nodes}

        def obsolete() -> list[str]:
            earlier = self._displaced(key, device, kept)
            self._hub.last_seen[device.id] = self._clock.seconds()  # Or a sweep could come before `attach`.
            return [node.path for each in earlier for node in self._nodes_of(each) if node.path not in kept]

        entry = audit.Entry(audit.new_id(), "device", "register", device.mount_path, key.id, key.owner)
        with audit.recording(entry):
            await self._registrar.write_for_device(key, device, nodes, obsolete)
        return device

    def attach(self, device: DeviceMark, line: Line) -> None:
        older, self._hub.lines[device.id] = self._hub.lines.get(device.id), line
        if older:
            older.close()
        self._registry.announce(device.mount_path)

    def detach(self, device: DeviceMark, line: Line) -> None:
        if self._hub.lines.get(device.id) is line:
            del self._hub.lines[device.id]
            self._hub.last_seen[device.id] = line.seen_at
            self._whereabouts.survey_soon()
            self._registry.announce(device.mount_path)

    def _displaced(self, key: Key, device: DeviceMark, wanted: set[str]) -> set[DeviceMark]:
        """This device's earlier mount, and devices that are offline and in its way."""
        marks = set()
        if (root := self._hub.roots.get(device.id)) and root.device:
            if root.registered_by != key.id and not key.may("admin", root.path):
                raise conflict(f"The id `{device.id}` belongs to a device with another key")
            marks.add(root.device)
        for path in wanted:
            mount = self._registry.mounts.get(path)
            if mount and (other := mount.node.device) and other.id != device.id:
                if self._hub.is_connected(other.id):
                    raise conflict(f"`{path}` belongs to the device `{other.id}`, which is connected")
                marks.add(other)
        return marks

    def _nodes_of(self, device: DeviceMark) -> Iterator[Node]:
        waiting = [mount] if (mount := self._registry.mounts.get(device.mount_path)) else []
        for mount in waiting:
            waiting += self._registry.children(mount.path)
            if mount.node.device == device:
                yield mount.node

    async def _sweep(self) -> None:
        with suppress(StorageFailure):  # It has been logged, and the next sweep tries again.
            if self._cluster.shared:
                await self._whereabouts.survey()
                for id in self._hub.lines.keys() - self._hub.roots.keys():
                    # Another replica reclaimed it just as it returned. A new hello mends that.
                    self._hub.lines[id].close()
            await self._registry.commit(lambda: {node.path: None for node in self._abandoned()})
        await self._save()
        if connected := next((root for id, root in self._hub.roots.items() if id in self._hub.lines), None):
            self._registry.announce(connected.path)  # Outlines that are kept say when it was last seen.

    def _abandoned(self) -> Iterator[Node]:
        cutoff = self._clock.seconds() - self._reclaim_seconds
        for id, root in self._hub.roots.items():
            if root.device and not self._hub.is_connected(id) and self._hub.last_seen[id] <= cutoff:
                yield from self._nodes_of(root.device)

    async def _save(self) -> None:
        self._hub.last_seen |= {id: line.seen_at for id, line in self._hub.lines.items()}
        with suppress(StorageFailure):
            await self._whereabouts.save()
