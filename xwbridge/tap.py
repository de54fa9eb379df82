"""Reads the options and builds the service tree. The only module that wires parts together."""

# ruff: noqa: E402
import gc

# Until `makeService` ends. Imports and a large tree make many objects, and next to no garbage.
gc.disable()

import os
import sys
from collections import ChainMap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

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
from xwbridge.app.nodes.desk import Desk
from xwbridge.app.nodes.dispatch import Dispatcher
from xwbridge.app.nodes.node import AgentNode
from xwbridge.app.openclaw_path import OpenClawPeer, openclaw_methods
from xwbridge.app.peer import AppPeer
from xwbridge.app.results import ARTIFACTS_PATH, Results
from xwbridge.app.routes import Resolver
from xwbridge.app.sessions import SessionMethods
from xwbridge.app.tasks import Tasks
from xwbridge.daemon import Daemon, Listener, tls_keys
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
from xwbridge.observe.memory import Collector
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
from xwbridge.storage.reserve import DiskWatch
from xwbridge.storage.s3.bucket import configured_bucket
from xwbridge.storage.s3.client import S3Client
from xwbridge.storage.workers import Workers
from xwbridge.system.annotations import AnnotationCommands
from xwbridge.system.audit import AuditCommands
from xwbridge.system.config import Configuration
from xwbridge.system.deployment import DeploymentCommands
from xwbridge.system.federation import FederationCommands
from xwbridge.system.instance import Instance
from xwbridge.system.keys import KeyCommands
from xwbridge.system.maintenance.commands import MaintenanceCommands
from xwbridge.system.plugins import PluginCommands
from xwbridge.system.probes import StorageProbes, probe_database
from xwbridge.system.registry import RegistryCommands
from xwbridge.system.rings import RingCommands
from xwbridge.system.rotation import Rotation
from xwbridge.system.secrets import SecretCommands
from xwbridge.system.signpost import find_data_dir
from xwbridge.system.status import StatusCommands
from xwbridge.system.storage.catalogue import Buckets
from xwbridge.system.storage.commands import StorageCommands
from xwbridge.system.store.capabilities import Capabilities
from xwbridge.system.store.handler import Store
from xwbridge.toolbox.loans import Loans
from xwbridge.toolbox.offers import Toolbox
from xwbridge.toolbox.rights import Rights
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
from xwbridge.web.agent_port import AgentPort
from xwbridge.web.artifacts import ArtifactResource
from xwbridge.web.cluster import ChannelResource
from xwbridge.web.devices import device_routes
from xwbridge.web.health import health_routes
from xwbridge.web.mcp import McpResource
from xwbridge.web.metrics import MetricsResource
from xwbridge.web.oauth import OAuthCallback
from xwbridge.web.origins import Origins
from xwbridge.web.rights import RightsResource
from xwbridge.web.rpc import PostResource, SocketResource
from xwbridge.web.setup import ready_routes
from xwbridge.web.site import Resource, Site
from xwbridge.web.status import Liveness, NotFound, Ping
from xwbridge.web.store import EntryLink, ObjectLink, UploadCommand
from xwbridge.web.tree import TreeResource
from xwbridge.web.ui import dashboard_routes
from xwbridge.web.uploads import UploadResource
from xwbridge.welcome import Welcome
from xwbridge.wire.http import HttpClient
from xwbridge.wire.periodic import Periodic
from xwbridge.wire.process import hide_files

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
    finally:
        gc.enable()


def _build(options: Any) -> IService:
    from twisted.internet import reactor  # Not at the top, or `twistd --reactor` could not work.

    file = Path(options["config"]) if options["config"] else None
    settings = config.load(file) if file else config.Settings()
    instance = Instance(find_data_dir(options["data-dir"]), settings, file and file.absolute())
    hide_files(*instance.private_paths(), *config.files_of(file), *tls_keys(options["listen"]))
    console = partial(_console, options)
    if waiting := standby(reactor, instance, options["listen"], options["setup"], console):
        return waiting
    wiring = _Wiring(reactor, settings, instance, console)
    wiring.join_cluster()
    wiring.open_storage()
    wiring.grow_tree()
    wiring.add_builtins()
    wiring.add_management()
    wiring.serve_tree()
    wiring.lend_tools()
    wiring.start_agents()
    wiring.serve_app()
    wiring.serve_health()
    wiring.listen(options["listen"])
    gc.freeze()  # What exists by now lives for good, so the collector need never look at it again.
    return wiring.daemon


def _console(options: Any, scrubber: Scrubber) -> Console | None:
    twistd = options.parent
    in_use = twistd and twistd.get("nodaemon") and not any(map(twistd.get, ("logfile", "syslog", "logger")))
    return Console(sys.stdout, scrubber) if in_use else None


class _Wiring:
    """Each step builds on the ones before it. No part ever gets hold of this object.

    Services start in the order that they are added, and stop in reverse, one after another.
    """

    def __init__(
        self,
        reactor: Any,
        settings: config.Settings,
        instance: Instance,
        console: Callable[[Scrubber], Console | None],
    ) -> None:
        self.reactor, self.settings, self.instance = reactor, settings, instance
        self.data_dir = instance.data_dir
        self.database = Database(reactor, self.data_dir, instance.database_url)
        self.keyring = Keyring(reactor, self.database, self.data_dir)
        self.vault = Vault(reactor, self.database, self.data_dir)
        self.live = Configuration(self.database)
        self.wanted = known.installed() if settings.providers is None else settings.providers
        secrets = [*self.keyring.root_secrets, *secrets_in(os.environ)]
        secrets += (provider.token for provider in self.wanted.values())
        secrets += settings.storage.s3.credentials if settings.storage.s3 else ()
        secrets += (urlsplit(url).password or "" for url in (instance.database_url, instance.redis_url))
        self.scrubber = Scrubber(secrets, [provider.url for provider in self.wanted.values() if provider.url])
        self.daemon = Daemon(console(self.scrubber), self.database.close)
        self.routes: dict[str, Resource] = {}

    def join_cluster(self) -> None:
        reactor, database = self.reactor, self.database
        self.cluster = Cluster()
        if database.shared:
            self.cluster = replica = Replica(
                reactor, database, self.data_dir, self.settings.cluster, self.instance.redis_url, self._url
            )
            self.routes[CHANNEL_PATH] = ChannelResource(reactor, replica)
            replica.deposed.listen(lambda _: self.daemon.restart())
        self.replicas = Replicas(reactor, self.cluster)
        self.trail = AuditTrail(reactor, database)
        self._run(self.cluster, self.trail, LagProbe(reactor), Collector(reactor))

    def open_storage(self) -> None:
        reactor, database, vault, tunables = self.reactor, self.database, self.vault, self.live.current
        self.files = Workers(reactor, "files", FILE_THREADS)
        self.blobs = LocalBlobs(self.files, self.data_dir / "blobs")
        self.http = HttpClient(reactor)  # For what only an admin can name: buckets and plugins.
        self.s3 = S3Client(reactor, self.files, self.http)
        provided = {S3: configured_bucket(self.s3, bucket)} if (bucket := self.settings.storage.s3) else {}
        self.buckets = Buckets(reactor, database, vault, self.s3, {LOCAL: self.blobs, **provided})
        self.cluster.has_local_files = self.buckets.backends.active == LOCAL
        self.store = Store(reactor, database, self.buckets.backends, vault, tunables)
        self.capabilities = Capabilities(
            reactor, database, vault, self.replicas, self.store.uploads, tunables
        )
        cleaning = Periodic(reactor, self.store.uploads.clean_up, at_once=True)
        self.live.watch(lambda now: cleaning.every(now.store_cleanup_interval_sec))
        self._run(DiskWatch(reactor, self.files, database, self.data_dir), self.buckets.backends, cleaning)

    def grow_tree(self) -> None:
        reactor, database, vault, devices = self.reactor, self.database, self.vault, self.settings.devices
        self.secrets, self.pager, self.calls = Secrets(reactor, database, vault), Pager(vault), InFlight()
        hub = Hub(reactor, self.replicas, self.calls, self.capabilities.during_call, devices.call_seconds)
        mailbox = Mailbox(reactor, database, vault, devices.lease_seconds)
        on_devices = partial(open_for_device, hub, Courier(hub, mailbox))
        self.registry = registry = Registry(reactor, database, self._node_kinds(), on_devices)
        self.registrar = Registrar(reactor, registry)
        for path, server in self.settings.mcp_servers.items():
            registry.declare(path, "mcp", server.description or path, StdioServer(reactor, path, server))
        roster = Roster(reactor, database, self.cluster, registry, self.registrar, hub)
        self.live.watch(lambda now: roster.reclaim_after(now.device_reclaim_sec))
        self.live.watch(lambda now: registry.cache_tools_for(now.tool_cache_ttl_sec))
        self.routes |= device_routes(reactor, roster, mailbox)
        self._run(TimerService(SWEEP_SECONDS, mailbox.clean_up), registry, roster)

    def add_builtins(self) -> None:
        reactor, registry, pager = self.reactor, self.registry, self.pager
        self.notes = Notes(self.database, registry)
        registry.declare_builtin("sk", KeyCommands(self.keyring, pager))
        registry.declare_builtin("secret", SecretCommands(self.secrets, pager))
        registry.declare_builtin("registry", RegistryCommands(registry, self.registrar, pager))
        registry.declare_builtin("annotation", AnnotationCommands(reactor, registry, self.notes))
        registry.declare_builtin("federation", FederationCommands(self.federation))
        registry.declare_builtin("plugin", PluginCommands(reactor, self.plugins, pager))
        registry.declare_builtin("audit", AuditCommands(self.trail, pager))
        registry.declare_builtin("store", self.store)

    def add_management(self) -> None:
        reactor, database, vault, registry = self.reactor, self.database, self.vault, self.registry
        operations = SealedOperations(database, vault.encryption)
        rotation = Rotation(
            reactor, vault, [self.secrets, self.buckets], operations, replicated=database.shared
        )
        maintenance = MaintenanceCommands(reactor, self.instance, database, self.cluster, self.daemon.restart)
        registry.declare_builtin("config", self.live)
        registry.declare_builtin("storage", StorageCommands(self.buckets, registry))
        registry.declare_builtin("keys", RingCommands(vault, rotation))
        registry.declare_builtin("maintenance", maintenance)
        registry.declare_builtin("deployment", DeploymentCommands(reactor, database, vault.instance_id))
        self._run(rotation)

    def serve_tree(self) -> None:
        reactor, registry, uploads = self.reactor, self.registry, self.store.uploads
        tree, answers = Tree(registry, self.calls), Answers(registry)
        feedback, remotes = Feedback(reactor, self.database, registry), Remotes(registry, self.federation)
        guide = Guide(tree, registry, remotes, self.notes, feedback)
        search = FederatedSearch(
            Search(reactor, tree, registry, feedback, self.pager), remotes, self.replicas
        )
        self.fallback = TreeResource(tree, remotes, guide, search, feedback, self.registrar, answers)
        self.rights = Rights(remotes)
        self.routes[CALLBACK_PATH] = OAuthCallback(self.grants)
        self.tree_routes: dict[str, Resource] = {
            "/~mcp": McpResource(reactor, Projection(reactor, tree, remotes, guide, search, answers)),
            "/~ref/": EntryLink(self.links, registry),
            "/~store/uploads/": UploadResource(uploads, partial(Spool, self.files, self.blobs)),
            "/~store/refs/": ObjectLink(self.store, "refs"),
            "/~store/shares/": ObjectLink(self.store, "shares"),
        }
        for verb in ("create", "complete", "abort"):
            command = UploadCommand(verb, uploads, self.capabilities, self.fallback)
            self.tree_routes[f"/system/store/{verb}_upload"] = command
        self.routes |= self.tree_routes

    def lend_tools(self) -> None:
        loans, settings = Loans(self.keyring), self.settings.agent_tools
        site = Site(self.reactor, self.tree_routes, self.fallback, loans, Origins((), ""), settings.url)
        port = AgentPort(self.reactor, site, settings)
        self.toolbox = Toolbox(loans, self.rights, port.mcp_url, settings)
        self._run(port)

    def start_agents(self) -> None:
        reactor, database, settings, data_dir = self.reactor, self.database, self.settings, self.data_dir
        home = settings.workspace_dir or data_dir.with_name(f"{data_dir.name}-workspaces")
        workspaces = Workspaces(reactor, self.files, home, settings.workspace_roots, data_dir)
        artifacts = Artifacts(workspaces, self.files, PlacedBlobs(database, self.buckets.backends), data_dir)
        self.providers = {name: self._provider(name, workspaces.launch_directory) for name in self.wanted}
        runner = Runner(reactor, self.providers, workspaces, database, self.toolbox.offer)
        timeouts = Timeouts(settings.turn_timeout_seconds, settings.approval_timeout_seconds)
        self.sessions = Sessions(database, self.cluster, runner, artifacts, timeouts, self._drain_seconds)
        self.routes[ARTIFACTS_PATH] = ArtifactResource(database, artifacts)
        side_by_side = MultiService()
        for provider in self.providers.values():
            side_by_side.addService(provider)
        drain = Drain(reactor, self.calls, self._drain_seconds, self.sessions)
        retention = Retention(
            reactor, settings.retention_days, database, self.sessions, workspaces, artifacts
        )
        self._run(side_by_side, drain, retention)

    def serve_app(self) -> None:
        reactor, database, scrubber, cluster = self.reactor, self.database, self.scrubber, self.cluster
        providers = list(self.providers.values())
        globalLogPublisher.addObserver(recent := RecentLog(scrubber))
        catalogue, results = Catalogue(providers, scrubber, recent), Results(self.providers, scrubber)
        follower = Follower(database, results)
        tasks = Tasks(self.sessions, database, catalogue, follower)
        sessions = SessionMethods(self.sessions, database, follower, results)
        desk = Desk(reactor, self.sessions, follower, results)
        dispatcher = Dispatcher(self.sessions, desk, self.replicas)
        for provider in providers:
            AgentNode(provider, dispatcher).declare_in(self.registry)
        openclaw = next((each for each in providers if isinstance(each, OpenClawProvider)), None)
        gateway = GatewayMethods(reactor, openclaw, scrubber)
        forwarder = Forwarder(reactor, cluster, "app")
        methods = {
            **catalogue.handlers,
            **Resolver(catalogue).handlers,
            **sessions.listing,
            **forwarder.guard(audited(tasks.handlers | sessions.handlers), sessions.owning),
            **forwarder.guard(audited(gateway.handlers), partial(owning_runtimes, cluster)),
        }
        tasks_only = Forwarder(reactor, cluster, "openclaw").guard(
            audited(openclaw_methods(tasks)), sessions.owning
        )
        peers = partial(AppPeer, reactor, methods)
        self.routes |= {
            "/acp": SocketResource(reactor, peers),
            "/acp/rpc": PostResource(reactor, peers),
            "/gateway/openclaw": PostResource(reactor, partial(OpenClawPeer, reactor, tasks_only)),
            "/acp-server": NotFound(),
            "/acp-server/": NotFound(),
        }

    def serve_health(self) -> None:
        instance_id, daemon = self.vault.instance_id, self.daemon
        fixed: dict[str, Any] = {"database": partial(probe_database, self.database), **self.cluster.probes}
        probes = ChainMap(self.buckets.probes, fixed)
        storage, scrub = StorageProbes(self.reactor, probes), self.scrubber.for_client
        status = StatusCommands(self.reactor, self.registry, self.providers, storage, scrub)
        self.registry.declare_builtin("status", status)
        self.routes |= health_routes(
            self.reactor, instance_id, probes, is_draining=lambda: not daemon.running
        )
        self.routes |= ready_routes(instance_id)
        self.routes |= {"/": Liveness(), "/api/ping": Ping(), "/api/key": RightsResource()}
        self.routes |= dashboard_routes()
        self.routes["/metrics"] = MetricsResource(self.providers, self._queue_depths)

    def listen(self, endpoint: str) -> None:
        allowed, default_url = self.settings.allowed_origins, self.settings.public_url
        site = Site(
            self.reactor, self.routes, self.fallback, self.keyring, Origins(allowed, default_url), default_url
        )

        def set_public_url(tunables: Tunables) -> None:
            site.public_url = tunables.canonical_origin or default_url.rstrip("/")
            site.origins = Origins(allowed, site.public_url)

        self.live.watch(set_public_url)
        self.listener = Listener(self.reactor, endpoint, site, self.instance)
        self._run(self.listener, Welcome(self._url, list(self.providers.values()), self.keyring.files))

    def _node_kinds(self) -> list[AnyKind]:
        reactor, database, vault, tunables = self.reactor, self.database, self.vault, self.live.current
        upstreams = Upstreams(reactor, self.secrets)
        self.grants = Grants(reactor, self.secrets, vault, self.replicas)
        self.links = Links(vault, tunables)
        self.plugins = Plugins(database, self.keyring, self.secrets, upstreams, PluginClient(self.http))
        self.federation = Policy(reactor, database, vault.instance_id, tunables)
        mounts = Mounts(reactor, database, self.buckets.backends, self.s3, upstreams)
        library = Library(mounts, self.links, self.pager)
        return [
            DIRECTORY,
            http_kind(upstreams),
            tool_kind(self.plugins, self.grants),
            context_kind(library, self.plugins),
            skillhub_kind(library, self.files),
            mcp_kind(reactor, upstreams, self.grants),
            remote_kind(upstreams, self.federation),
        ]

    def _provider(self, name: str, home: Path) -> Provider:
        match (settings := self.wanted[name]).protocol:
            case "codex":
                return CodexProvider(self.reactor, name, settings, home)
            case "acp":
                return AcpProvider(self.reactor, name, settings, home, self.files)
            case "openclaw":
                return OpenClawProvider(self.reactor, name, settings, self.data_dir)
            case "adapter":
                return AdapterProvider(self.reactor, name, settings, self.files)

    def _run(self, *services: IService) -> None:
        for service in services:
            self.daemon.addService(service)

    def _url(self) -> str:
        return self.listener.url

    def _drain_seconds(self) -> float:
        return self.live.current().shutdown_drain_sec or self.settings.drain_seconds

    def _queue_depths(self) -> dict[str, int]:
        return self.sessions.depths() | {
            "database_writes": self.database.pending_writes,
            "file_jobs": self.files.unfinished,
            "tool_calls": self.calls.count,
            "audit_entries": self.trail.backlog,
        }
