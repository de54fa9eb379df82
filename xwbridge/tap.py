"""Reads the options and builds the service tree. The only module that wires parts together."""

import gc
import os
import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from twisted.application.internet import TimerService
from twisted.application.service import IService, MultiService
from twisted.logger import globalLogPublisher
from twisted.python import usage

from xwbridge import config
from xwbridge.access.keys import Keyring
from xwbridge.access.secrets import Secrets
from xwbridge.access.vault import Vault
from xwbridge.agents.artifacts import Artifacts
from xwbridge.agents.provider import Provider
from xwbridge.agents.retention import Retention
from xwbridge.agents.runner import Runner
from xwbridge.agents.session import Timeouts
from xwbridge.agents.sessions import Sessions
from xwbridge.agents.workspaces import Workspaces
from xwbridge.app.audited import audited
from xwbridge.app.catalogue import Catalogue
from xwbridge.app.following import Follower
from xwbridge.app.forwarding import Forwarder
from xwbridge.app.gateway import GatewayMethods, owning_runtimes
from xwbridge.app.openclaw_path import OpenClawPeer, openclaw_methods
from xwbridge.app.peer import AppPeer
from xwbridge.app.results import ARTIFACTS_PATH, Results
from xwbridge.app.routes import Resolver
from xwbridge.app.sessions import SessionMethods
from xwbridge.app.tasks import Tasks
from xwbridge.daemon import Daemon, Listener
from xwbridge.logs import Console, RecentLog, Scrubber, secrets_in
from xwbridge.nodes.context.files import Library, Links
from xwbridge.nodes.context.kind import context_kind
from xwbridge.nodes.context.mounts import Mounts
from xwbridge.nodes.device.delivery import Courier
from xwbridge.nodes.device.handlers import open_for_device
from xwbridge.nodes.device.hub import Hub
from xwbridge.nodes.device.mailbox.mailbox import Mailbox
from xwbridge.nodes.device.mailbox.sealed import SealedOperations
from xwbridge.nodes.device.roster import Roster
from xwbridge.nodes.directory import DIRECTORY
from xwbridge.nodes.http import http_kind
from xwbridge.nodes.mcp.http import mcp_kind
from xwbridge.nodes.mcp.stdio import StdioServer
from xwbridge.nodes.oauth.grants import CALLBACK_PATH, Grants
from xwbridge.nodes.plugin.client import PluginClient
from xwbridge.nodes.plugin.registry import Plugins
from xwbridge.nodes.plugin.tools import tool_kind
from xwbridge.nodes.remote import remote_kind
from xwbridge.nodes.skillhub.handler import skillhub_kind
from xwbridge.observe.lag import LagProbe
from xwbridge.providers import known
from xwbridge.providers.acp import AcpProvider
from xwbridge.providers.adapter import AdapterProvider
from xwbridge.providers.codex import CodexProvider
from xwbridge.providers.openclaw import OpenClawProvider
from xwbridge.standby import standby
from xwbridge.storage.audit import AuditTrail
from xwbridge.storage.backends import LOCAL, S3, SWEEP_SECONDS
from xwbridge.storage.blobs_local import LocalBlobs
from xwbridge.storage.blobs_placed import PlacedBlobs
from xwbridge.storage.blobs_spool import Spool
from xwbridge.storage.cluster import Cluster
from xwbridge.storage.cluster.replica import CHANNEL_PATH, Replica
from xwbridge.storage.database import Database
from xwbridge.storage.s3.bucket import configured_bucket
from xwbridge.storage.s3.client import S3Client
from xwbridge.storage.workers import Workers
from xwbridge.system.annotations import AnnotationCommands
from xwbridge.system.audit import AuditCommands
from xwbridge.system.config import Configuration
from xwbridge.system.deployment import DeploymentCommands
from xwbridge.system.federation import FederationCommands
from xwbridge.system.instance import Instance, find_data_dir
from xwbridge.system.keys import KeyCommands
from xwbridge.system.maintenance.commands import MaintenanceCommands
from xwbridge.system.plugins import PluginCommands
from xwbridge.system.registry import RegistryCommands
from xwbridge.system.rings import RingCommands
from xwbridge.system.rotation import Rotation
from xwbridge.system.secrets import SecretCommands
from xwbridge.system.status import StatusCommands
from xwbridge.system.storage.catalogue import Buckets
from xwbridge.system.storage.commands import StorageCommands
from xwbridge.system.store.capabilities import Capabilities
from xwbridge.system.store.handler import Store
from xwbridge.tree.answers import Answers
from xwbridge.tree.drain import Drain, InFlight
from xwbridge.tree.federation.policy import Policy
from xwbridge.tree.federation.remote import Remotes
from xwbridge.tree.federation.search import FederatedSearch
from xwbridge.tree.feedback import Feedback
from xwbridge.tree.help import Guide
from xwbridge.tree.mcp.projection import Projection
from xwbridge.tree.node import AnyKind
from xwbridge.tree.notes import Notes
from xwbridge.tree.paging import Pager
from xwbridge.tree.registrar import Registrar
from xwbridge.tree.registry import Registry
from xwbridge.tree.replicas import Replicas
from xwbridge.tree.search import Search
from xwbridge.tree.tree import Tree
from xwbridge.tree.upstreams import Upstreams
from xwbridge.tunables import Tunables
from xwbridge.web.artifacts import ArtifactResource
from xwbridge.web.cluster import ChannelResource
from xwbridge.web.devices import device_routes
from xwbridge.web.health import Probe, health_routes, probe_database
from xwbridge.web.mcp import McpResource
from xwbridge.web.metrics import MetricsResource
from xwbridge.web.oauth import OAuthCallback
from xwbridge.web.origins import Origins
from xwbridge.web.rpc import PostResource, SocketResource
from xwbridge.web.setup import ready_routes
from xwbridge.web.site import Resource, Site
from xwbridge.web.status import Liveness, NotFound, Ping
from xwbridge.web.store import EntryLink, ObjectLink, UploadCommand
from xwbridge.web.tree import TreeResource
from xwbridge.web.uploads import UploadResource
from xwbridge.welcome import Welcome
from xwbridge.wire.http import HttpClient
from xwbridge.wire.periodic import Periodic

FILE_THREADS = 8


class Options(usage.Options):
    synopsis = "[options]"
    longdesc = "Coding agents and tools behind one address."
    optFlags = (("setup", None, "If there is no instance yet, wait for /~setup/configure."),)
    optParameters = (
        ("listen", None, "tcp:8787:interface=127.0.0.1", "A Twisted endpoint: tcp, ssl, unix or systemd."),
        ("config", None, None, "The configuration file (TOML)."),
        ("data-dir", None, None, "Where keys and sessions are kept. [default: ~/.local/state/xwbridge/data]"),
    )


def makeService(options: Options) -> IService:
    try:
        return _build(options)
    except config.ConfigError as error:
        sys.exit(f"xwbridge: {error}")


def _build(options: Any) -> IService:
    from twisted.internet import reactor  # Not at the top, or `twistd --reactor` could not work.

    settings = config.load(Path(options["config"])) if options["config"] else config.Settings()
    instance = Instance(data_dir := find_data_dir(options["data-dir"]), settings)
    if waiting := standby(reactor, instance, options["listen"], options["setup"], partial(_console, options)):
        return waiting
    database = Database(reactor, data_dir, instance.database_url)
    keyring = Keyring(reactor, database, data_dir)
    wanted = known.installed() if settings.providers is None else settings.providers
    secrets = [*keyring.root_secrets, *secrets_in(os.environ), *(each.token for each in wanted.values())]
    secrets += settings.storage.s3.credentials if settings.storage.s3 else ()
    scrubber = Scrubber(secrets, [each.url for each in wanted.values() if each.url])
    files = Workers(reactor, "files", FILE_THREADS)
    blobs = LocalBlobs(files, data_dir / "blobs")

    # Services start in the order that they are added, and stop in reverse, one after another.
    daemon = Daemon(_console(options, scrubber), database.close)
    routes: dict[str, Resource] = {}
    cluster = Cluster()
    if database.shared:
        cluster = Replica(
            reactor, database, data_dir, settings.cluster, instance.redis_url, lambda: listener.url
        )
        routes[CHANNEL_PATH] = ChannelResource(reactor, cluster)
        cluster.deposed.listen(lambda _: daemon.restart())
    daemon.addService(cluster)
    daemon.addService(trail := AuditTrail(reactor, database))
    daemon.addService(LagProbe(reactor))
    live = Configuration(database)
    tree, calls, artifact_blobs = _tool_tree(
        reactor, settings, live, database, cluster, instance, keyring, files, blobs, trail, daemon, routes
    )

    home = settings.workspace_dir or data_dir.with_name(f"{data_dir.name}-workspaces")
    workspaces = Workspaces(reactor, files, home, settings.workspace_roots, data_dir)
    artifacts = Artifacts(workspaces, files, artifact_blobs, data_dir)
    providers = {
        name: _provider(reactor, name, each, workspaces.launch_directory, data_dir, files)
        for name, each in wanted.items()
    }
    timeouts = Timeouts(settings.turn_timeout_seconds, settings.approval_timeout_seconds)
    runner = Runner(reactor, providers, workspaces, database)

    def drain_seconds() -> float:
        return live.current().shutdown_drain_sec or settings.drain_seconds

    sessions = Sessions(database, cluster, runner, artifacts, timeouts, drain_seconds)
    retention = Retention(reactor, settings.retention_days, database, sessions, workspaces, artifacts)
    routes |= _app_routes(reactor, providers, sessions, database, cluster, artifacts, scrubber)

    def depths() -> dict[str, int]:
        storage = {"database_writes": database.pending_writes, "file_jobs": files.unfinished}
        return sessions.depths() | storage | {"tool_calls": calls.count, "audit_entries": trail.backlog}

    routes["/metrics"] = MetricsResource(providers, depths)

    origins = Origins(settings.allowed_origins, settings.public_url)
    site = Site(reactor, routes, tree, keyring, origins, settings.public_url)
    live.watch(partial(_set_public_url, site, settings))
    listener: Listener = Listener(reactor, options["listen"], site)
    welcome = Welcome(lambda: listener.url, list(providers.values()), keyring.files)
    drain = Drain(reactor, calls, drain_seconds, sessions)
    for service in (_together(providers.values()), drain, retention, listener, welcome):
        daemon.addService(service)
    gc.freeze()  # What exists by now lives for good, so the collector need never look at it again.
    return daemon


def _set_public_url(site: Site, settings: config.Settings, tunables: Tunables) -> None:
    site.public_url = tunables.canonical_origin or settings.public_url.rstrip("/")
    site.origins = Origins(settings.allowed_origins, site.public_url)


def _provider(
    reactor: Any, name: str, settings: config.ProviderSettings, home: Path, data_dir: Path, files: Workers
) -> Provider:
    match settings.protocol:
        case "codex":
            return CodexProvider(reactor, name, settings, home)
        case "acp":
            return AcpProvider(reactor, name, settings, home)
        case "openclaw":
            return OpenClawProvider(reactor, name, settings, data_dir)
        case _:
            return AdapterProvider(reactor, name, settings, files)


def _app_routes(
    reactor: Any,
    providers: Mapping[str, Provider],
    sessions: Sessions,
    database: Database,
    cluster: Cluster,
    artifacts: Artifacts,
    scrubber: Scrubber,
) -> dict[str, Resource]:
    globalLogPublisher.addObserver(recent := RecentLog(scrubber))
    catalogue, results = Catalogue(list(providers.values()), scrubber, recent), Results(providers, scrubber)
    follower = Follower(database, results)
    tasks = Tasks(sessions, database, catalogue, follower)
    gateway = next((each for each in providers.values() if isinstance(each, OpenClawProvider)), None)
    on_sessions = SessionMethods(sessions, database, follower, results)
    forwarder = Forwarder(reactor, cluster, "app")
    methods = {
        **catalogue.handlers,
        **Resolver(catalogue).handlers,
        **on_sessions.listing,
        **forwarder.guard(audited(tasks.handlers | on_sessions.handlers), on_sessions.owning),
        **forwarder.guard(
            audited(GatewayMethods(reactor, gateway, scrubber).handlers), partial(owning_runtimes, cluster)
        ),
    }
    for_openclaw = Forwarder(reactor, cluster, "openclaw").guard(
        audited(openclaw_methods(tasks)), on_sessions.owning
    )
    peers = partial(AppPeer, reactor, methods)
    return {
        "/": Liveness(),
        "/acp": SocketResource(reactor, peers),
        "/acp/rpc": PostResource(reactor, peers),
        "/gateway/openclaw": PostResource(reactor, partial(OpenClawPeer, reactor, for_openclaw)),
        "/api/ping": Ping(),
        ARTIFACTS_PATH: ArtifactResource(database, artifacts),
        "/acp-server": NotFound(),
        "/acp-server/": NotFound(),
    }


def _tool_tree(
    reactor: Any,
    settings: config.Settings,
    live: Configuration,
    database: Database,
    cluster: Cluster,
    instance: Instance,
    keyring: Keyring,
    files: Workers,
    blobs: LocalBlobs,
    trail: AuditTrail,
    daemon: Daemon,
    routes: dict[str, Resource],
) -> tuple[Resource, InFlight, PlacedBlobs]:
    """Adds the tree's services and fixed routes. Returns its resource, its calls, and artifacts' home."""
    vault = Vault(reactor, database, instance.data_dir)
    secrets, pager = Secrets(reactor, database, vault), Pager(vault)
    upstreams = Upstreams(reactor, secrets)
    replicas, in_flight = Replicas(reactor, cluster), InFlight()
    grants = Grants(reactor, secrets, vault, replicas)
    storage = settings.storage
    http = HttpClient(reactor)  # For what only an admin can name: buckets and plugins.
    s3 = S3Client(reactor, files, http)
    provided = {S3: configured_bucket(s3, storage.s3)} if storage.s3 else {}
    buckets = Buckets(reactor, database, vault, s3, {LOCAL: blobs, **provided})
    backends = buckets.backends
    links = Links(vault, live.current)
    library = Library(Mounts(reactor, database, backends, s3, upstreams), links, pager)
    plugins = Plugins(database, keyring, secrets, upstreams, PluginClient(http))
    store = Store(reactor, database, backends, vault, live.current)
    capabilities = Capabilities(reactor, database, vault, replicas, store.uploads, live.current)
    federation = Policy(reactor, database, vault.instance_id, live.current)
    kinds: list[AnyKind] = [
        DIRECTORY,
        http_kind(upstreams),
        tool_kind(plugins, grants),
        context_kind(library, plugins),
        skillhub_kind(library, files),
        mcp_kind(reactor, upstreams, grants),
        remote_kind(upstreams, federation),
    ]
    hub = Hub(reactor, replicas, in_flight, capabilities.during_call, settings.devices.call_seconds)
    mailbox = Mailbox(reactor, database, vault, settings.devices.lease_seconds)
    registry = Registry(reactor, database, kinds, partial(open_for_device, hub, Courier(hub, mailbox)))
    tree, registrar, answers = Tree(registry, in_flight), Registrar(reactor, registry), Answers(registry)
    notes, feedback = Notes(database, registry), Feedback(reactor, database, registry)
    remotes = Remotes(registry, federation)
    guide = Guide(tree, registry, remotes, notes, feedback)
    search = FederatedSearch(Search(reactor, tree, registry, feedback, pager), remotes, replicas)

    registry.declare_builtin("sk", KeyCommands(keyring, pager))
    registry.declare_builtin("secret", SecretCommands(secrets, pager))
    registry.declare_builtin("registry", RegistryCommands(registry, registrar, pager))
    registry.declare_builtin("status", StatusCommands(registry))
    registry.declare_builtin("annotation", AnnotationCommands(reactor, registry, notes))
    registry.declare_builtin("federation", FederationCommands(federation))
    registry.declare_builtin("plugin", PluginCommands(reactor, plugins, pager))
    registry.declare_builtin("audit", AuditCommands(trail, pager))
    registry.declare_builtin("store", store)
    registry.declare_builtin("deployment", DeploymentCommands(reactor, database, vault.instance_id))
    maintenance = MaintenanceCommands(reactor, instance, database, cluster, daemon.restart)
    registry.declare_builtin("maintenance", maintenance)
    registry.declare_builtin("config", live)
    registry.declare_builtin("storage", StorageCommands(buckets, registry))
    operations = SealedOperations(database, vault.encryption)
    rotation = Rotation(reactor, vault, [secrets, buckets], operations, replicated=database.shared)
    registry.declare_builtin("keys", RingCommands(vault, rotation))
    for path, server in settings.mcp_servers.items():
        registry.declare(path, "mcp", server.description or path, StdioServer(reactor, path, server))

    routes["/~mcp"] = McpResource(reactor, Projection(reactor, tree, remotes, guide, search, answers))
    routes |= ready_routes(vault.instance_id)
    routes[CALLBACK_PATH] = OAuthCallback(grants)
    fixed: dict[str, Probe] = {"database": partial(probe_database, database), **cluster.probes}
    probes = ChainMap(buckets.probes, fixed)
    routes |= health_routes(reactor, vault.instance_id, probes, is_draining=lambda: not daemon.running)
    daemon.addService(backends)
    daemon.addService(rotation)
    daemon.addService(cleaning := Periodic(reactor, store.uploads.clean_up, at_once=True))
    live.watch(lambda now: cleaning.every(now.store_cleanup_interval_sec))
    daemon.addService(TimerService(SWEEP_SECONDS, mailbox.clean_up))
    daemon.addService(registry)
    roster = Roster(reactor, database, cluster, registry, registrar, hub)
    live.watch(lambda now: roster.reclaim_after(now.device_reclaim_sec))
    live.watch(lambda now: registry.cache_tools_for(now.tool_cache_ttl_sec))
    daemon.addService(roster)
    routes |= device_routes(reactor, roster, mailbox)
    resource = TreeResource(tree, remotes, guide, search, feedback, registrar, answers)
    routes["/~ref/"] = EntryLink(links, registry)
    routes |= _store_routes(store, capabilities, files, blobs, resource)
    return resource, tree.in_flight, PlacedBlobs(database, backends)


def _store_routes(
    store: Store, capabilities: Capabilities, files: Workers, blobs: LocalBlobs, tree: Resource
) -> dict[str, Resource]:
    commands = {
        f"/system/store/{verb}_upload": UploadCommand(verb, store.uploads, capabilities, tree)
        for verb in ("create", "complete", "abort")
    }
    return {
        **commands,
        "/~store/uploads/": UploadResource(store.uploads, partial(Spool, files, blobs)),
        "/~store/refs/": ObjectLink(store, "refs"),
        "/~store/shares/": ObjectLink(store, "shares"),
    }


def _together(services: Iterable[IService]) -> IService:
    """These stop at the same time."""
    group = MultiService()
    for service in services:
        group.addService(service)
    return group


def _console(options: Any, scrubber: Scrubber) -> Console | None:
    twistd = options.parent
    in_use = twistd and twistd.get("nodaemon") and not any(map(twistd.get, ("logfile", "syslog", "logger")))
    return Console(sys.stdout, scrubber) if in_use else None
