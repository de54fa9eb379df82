"""The providers and their sessions, the tools that they are lent, and the methods of the app."""

from functools import partial
from pathlib import Path

from twisted.application.service import MultiService
from twisted.logger import globalLogPublisher

from xwbridge.agents.artifacts import Artifacts
from xwbridge.agents.order import Order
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
from xwbridge.logs import RecentLog
from xwbridge.providers.acp import AcpProvider
from xwbridge.providers.adapter import AdapterProvider
from xwbridge.providers.codex import CodexProvider
from xwbridge.providers.openclaw import OpenClawProvider
from xwbridge.storage.blobs_placed import PlacedBlobs
from xwbridge.storage.workers import Workers
from xwbridge.tap.core import Core
from xwbridge.tap.storage import Storage
from xwbridge.tap.tools import Tools, TreeRoutes
from xwbridge.toolbox.loans import Loans
from xwbridge.toolbox.offers import Toolbox
from xwbridge.toolbox.rights import Rights
from xwbridge.tree.drain import Drain
from xwbridge.web.agent_port import AgentPort
from xwbridge.web.artifacts import ArtifactResource
from xwbridge.web.origins import Origins
from xwbridge.web.rpc import PostResource, SocketResource
from xwbridge.web.site import Site
from xwbridge.web.status import NotFound


class Agents:
    def __init__(self, core: Core, storage: Storage, tools: Tools, tree: TreeRoutes) -> None:
        def drain_seconds() -> float:
            return core.live.current().shutdown_drain_sec or settings.drain_seconds

        reactor, database, settings, data_dir = core.reactor, core.database, core.settings, core.data_dir
        home = settings.workspace_dir or data_dir.with_name(f"{data_dir.name}-workspaces")
        workspaces = Workspaces(reactor, storage.files, home, settings.workspace_roots, data_dir)
        artifacts = Artifacts(workspaces, storage.files, PlacedBlobs(database, storage.backends), data_dir)
        core.routes[ARTIFACTS_PATH] = downloads = ArtifactResource(database, artifacts)
        toolbox = _lend_tools(core, tree, downloads)
        self.workspaces = workspaces
        self.providers = {
            name: _provider(core, storage.files, name, workspaces.launch_directory)
            for name in core.provider_settings
        }
        runner = Runner(reactor, self.providers, workspaces, database, toolbox.offer)
        timeouts = Timeouts(settings.turn_timeout_seconds, settings.approval_timeout_seconds)
        self.sessions = Sessions(database, core.cluster, runner, artifacts, timeouts, drain_seconds)
        side_by_side = MultiService()
        for provider in self.providers.values():
            side_by_side.addService(provider)
        drain = Drain(reactor, tools.calls, drain_seconds, self.sessions)
        retention = Retention(
            reactor, settings.retention_days, database, self.sessions, workspaces, artifacts, storage.backends
        )
        core.run(side_by_side, drain, retention)


def serve_app(core: Core, tools: Tools, agents: Agents) -> None:
    reactor, database, scrubber, cluster = core.reactor, core.database, core.scrubber, core.cluster
    providers = list(agents.providers.values())
    globalLogPublisher.addObserver(recent := RecentLog(scrubber))
    catalogue, results = Catalogue(providers, scrubber, recent), Results(agents.providers, scrubber)
    follower = Follower(database, results)
    tasks = Tasks(agents.sessions, database, catalogue, follower)
    sessions = SessionMethods(agents.sessions, database, follower, results)
    desk = Desk(reactor, agents.sessions, agents.workspaces, follower, results)
    dispatcher = Dispatcher(agents.sessions, desk, core.replicas)
    for provider in providers:
        AgentNode(provider, dispatcher).declare_in(tools.registry)
    openclaw = next((each for each in providers if isinstance(each, OpenClawProvider)), None)
    gateway = GatewayMethods(reactor, openclaw, scrubber)
    arrivals = Order(reactor)
    forwarder = Forwarder(reactor, cluster, core.keyring, "app", arrivals)
    methods = {
        **catalogue.handlers,
        **Resolver(catalogue).handlers,
        **sessions.listing,
        **forwarder.guard(audited(tasks.handlers | sessions.handlers), sessions.owning),
        **forwarder.guard(audited(gateway.handlers), partial(owning_runtimes, cluster)),
    }
    tasks_only = Forwarder(reactor, cluster, core.keyring, "openclaw", arrivals).guard(
        audited(openclaw_methods(tasks)), sessions.owning
    )
    peers = partial(AppPeer, reactor, methods)
    core.routes |= {
        "/acp": SocketResource(reactor, peers),
        "/acp/rpc": PostResource(reactor, peers),
        "/gateway/openclaw": PostResource(reactor, partial(OpenClawPeer, reactor, tasks_only)),
        "/acp-server": NotFound(),
        "/acp-server/": NotFound(),
    }


def _lend_tools(core: Core, tree: TreeRoutes, downloads: ArtifactResource) -> Toolbox:
    """The agents' port is added before their turns, so that it outlasts the drain."""
    loans, settings = Loans(core.keyring), core.settings.agent_tools
    routes = tree.routes | {ARTIFACTS_PATH: downloads}
    site = Site(
        core.reactor, routes, tree.fallback, loans, Origins((), ""), settings.url, core.door, core.scales
    )
    port = AgentPort(core.reactor, site, settings)
    core.run(port)
    return Toolbox(loans, Rights(tree.remotes), port.mcp_url, settings)


def _provider(core: Core, files: Workers, name: str, home: Path) -> Provider:
    match (settings := core.provider_settings[name]).protocol:
        case "codex":
            return CodexProvider(core.reactor, name, settings, home)
        case "acp":
            return AcpProvider(core.reactor, name, settings, home, files)
        case "openclaw":
            return OpenClawProvider(core.reactor, name, settings, core.data_dir)
        case "adapter":
            return AdapterProvider(core.reactor, name, settings, files)
