"""The tool tree: its kinds of node, its devices, and its routes."""

from functools import partial

from twisted.application.internet import TimerService

from xwbridge.access.secrets import Secrets
from xwbridge.nodes.context.files import Library, Links
from xwbridge.nodes.context.kind import context_kind
from xwbridge.nodes.context.mounts import Mounts
from xwbridge.nodes.device.delivery import Courier
from xwbridge.nodes.device.handlers import open_for_device
from xwbridge.nodes.device.hub import Hub
from xwbridge.nodes.device.mailbox.mailbox import Mailbox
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
from xwbridge.storage.backends import SWEEP_SECONDS
from xwbridge.storage.blobs_spool import Spool
from xwbridge.tap.core import Core
from xwbridge.tap.storage import Storage
from xwbridge.tree.answers import Answers
from xwbridge.tree.drain import InFlight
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
from xwbridge.tree.search import Search
from xwbridge.tree.tree import Tree
from xwbridge.tree.upstreams import Upstreams
from xwbridge.web.devices import device_routes
from xwbridge.web.mcp import McpResource
from xwbridge.web.oauth import OAuthCallback
from xwbridge.web.site import Resource
from xwbridge.web.store import EntryLink, ObjectLink, UploadCommand
from xwbridge.web.tree import TreeResource
from xwbridge.web.uploads import UploadResource


class Tools:
    def __init__(self, core: Core, storage: Storage) -> None:
        reactor, database, vault, tunables = core.reactor, core.database, core.vault, core.live.current
        self.secrets, self.pager, self.calls = Secrets(reactor, database, vault), Pager(vault), InFlight()
        upstreams = Upstreams(reactor, self.secrets)
        self.grants = Grants(reactor, self.secrets, vault, core.replicas)
        self.links = Links(vault, tunables)
        self.plugins = Plugins(database, core.keyring, self.secrets, upstreams, PluginClient(storage.http))
        self.federation = Policy(reactor, database, vault.instance_id, tunables)
        library = Library(
            Mounts(reactor, database, storage.backends, storage.s3, upstreams), self.links, self.pager
        )
        kinds: list[AnyKind] = [
            DIRECTORY,
            http_kind(upstreams),
            tool_kind(self.plugins, self.grants),
            context_kind(library, self.plugins),
            skillhub_kind(library, storage.files),
            mcp_kind(reactor, upstreams, self.grants),
            remote_kind(upstreams, self.federation),
        ]

        devices = core.settings.devices
        hub = Hub(reactor, core.replicas, self.calls, storage.capabilities.during_call, devices.call_seconds)
        mailbox = Mailbox(reactor, database, vault, devices.lease_seconds)
        on_devices = partial(open_for_device, hub, Courier(hub, mailbox))

        self.registry = registry = Registry(reactor, database, kinds, on_devices)
        self.registrar, self.notes = Registrar(reactor, registry), Notes(database, registry)
        for path, server in core.settings.mcp_servers.items():
            registry.declare(path, "mcp", server.description or path, StdioServer(reactor, path, server))
        roster = Roster(reactor, database, core.cluster, registry, self.registrar, hub)
        core.live.watch(lambda now: roster.reclaim_after(now.device_reclaim_sec))
        core.live.watch(lambda now: registry.cache_tools_for(now.tool_cache_ttl_sec))
        core.routes |= device_routes(reactor, roster, mailbox)
        core.routes[CALLBACK_PATH] = OAuthCallback(self.grants)
        core.run(TimerService(SWEEP_SECONDS, mailbox.clean_up), registry, roster)


class TreeRoutes:
    """Served on the daemon's own port, and on the agents'."""

    def __init__(self, core: Core, storage: Storage, tools: Tools) -> None:
        reactor, registry, store = core.reactor, tools.registry, storage.store
        tree, answers = Tree(registry, tools.calls), Answers(registry)
        feedback = Feedback(reactor, core.database, registry)
        self.remotes = remotes = Remotes(registry, tools.federation)
        guide = Guide(tree, registry, remotes, tools.notes, feedback)
        search = FederatedSearch(
            Search(reactor, tree, registry, feedback, tools.pager), remotes, core.replicas
        )
        #: Takes every path that no route does.
        self.fallback = TreeResource(tree, remotes, guide, search, feedback, tools.registrar, answers)
        self.routes: dict[str, Resource] = {
            "/~mcp": McpResource(reactor, Projection(reactor, tree, remotes, guide, search, answers)),
            "/~ref/": EntryLink(tools.links, registry),
            "/~store/uploads/": UploadResource(store.uploads, partial(Spool, storage.files, storage.blobs)),
            "/~store/refs/": ObjectLink(store, "refs"),
            "/~store/shares/": ObjectLink(store, "shares"),
        }
        for verb in ("create", "complete", "abort"):
            command = UploadCommand(verb, store.uploads, storage.capabilities, self.fallback)
            self.routes[f"/system/store/{verb}_upload"] = command
        core.routes |= self.routes
