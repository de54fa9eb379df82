"""The `system/*` nodes, and the routes that tell how the daemon is doing."""

from collections import ChainMap
from functools import partial
from typing import Any

from xwbridge.nodes.device.mailbox.sealed import SealedOperations
from xwbridge.system.annotations import AnnotationCommands
from xwbridge.system.audit import AuditCommands
from xwbridge.system.deployment import DeploymentCommands
from xwbridge.system.federation import FederationCommands
from xwbridge.system.keys import KeyCommands
from xwbridge.system.maintenance.commands import MaintenanceCommands
from xwbridge.system.plugins import PluginCommands
from xwbridge.system.probes import StorageProbes, probe_database
from xwbridge.system.registry import RegistryCommands
from xwbridge.system.rings import RingCommands
from xwbridge.system.rotation import Rotation
from xwbridge.system.secrets import SecretCommands
from xwbridge.system.status import StatusCommands
from xwbridge.system.storage.commands import StorageCommands
from xwbridge.tap.agents import Agents
from xwbridge.tap.core import Core
from xwbridge.tap.storage import Storage
from xwbridge.tap.tools import Tools
from xwbridge.web.health import health_routes
from xwbridge.web.metrics import MetricsResource
from xwbridge.web.rights import RightsResource
from xwbridge.web.setup import ready_routes
from xwbridge.web.status import Liveness, Ping
from xwbridge.web.ui import dashboard_routes


def add_builtins(core: Core, storage: Storage, tools: Tools) -> None:
    reactor, registry, pager = core.reactor, tools.registry, tools.pager
    registry.declare_builtin("sk", KeyCommands(core.keyring, pager))
    registry.declare_builtin("secret", SecretCommands(tools.secrets, pager))
    registry.declare_builtin("registry", RegistryCommands(registry, tools.registrar, pager))
    registry.declare_builtin("annotation", AnnotationCommands(reactor, registry, tools.notes))
    registry.declare_builtin("federation", FederationCommands(tools.federation))
    registry.declare_builtin("plugin", PluginCommands(reactor, tools.plugins, pager))
    registry.declare_builtin("audit", AuditCommands(core.trail, pager))
    registry.declare_builtin("store", storage.store)


def add_management(core: Core, storage: Storage, tools: Tools) -> None:
    reactor, database, vault, registry = core.reactor, core.database, core.vault, tools.registry
    operations = SealedOperations(database, vault.encryption)
    rotation = Rotation(
        reactor, vault, [tools.secrets, storage.buckets], operations, replicated=database.shared
    )
    maintenance = MaintenanceCommands(reactor, core.instance, database, core.cluster, core.daemon.restart)
    registry.declare_builtin("config", core.live)
    registry.declare_builtin("storage", StorageCommands(storage.buckets, registry))
    registry.declare_builtin("keys", RingCommands(vault, rotation))
    registry.declare_builtin("maintenance", maintenance)
    registry.declare_builtin("deployment", DeploymentCommands(reactor, database, vault.instance_id))
    core.run(rotation)


def serve_health(core: Core, storage: Storage, tools: Tools, agents: Agents) -> None:
    def queue_depths() -> dict[str, int]:
        return agents.sessions.depths() | {
            "database_writes": core.database.pending_writes,
            "file_jobs": storage.files.unfinished,
            "tool_calls": tools.calls.count,
            "audit_entries": core.trail.backlog,
        }

    reactor, registry, instance_id = core.reactor, tools.registry, core.vault.instance_id
    fixed: dict[str, Any] = {"database": partial(probe_database, core.database), **core.cluster.probes}
    probes = ChainMap(storage.buckets.probes, fixed)
    status = StatusCommands(
        reactor, registry, agents.providers, StorageProbes(reactor, probes), core.scrubber.for_client
    )
    registry.declare_builtin("status", status)
    core.routes |= {
        **health_routes(reactor, instance_id, probes, is_draining=lambda: not core.daemon.running),
        **ready_routes(instance_id),
        **dashboard_routes(),
        "/": Liveness(),
        "/api/ping": Ping(),
        "/api/key": RightsResource(),
        "/metrics": MetricsResource(agents.providers, queue_depths),
    }
