"""What every step builds on: the database, the keys, the cluster, and the services and routes so far."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from twisted.application.service import IService

from xwbridge.access.keys import Keyring
from xwbridge.access.vault import Vault
from xwbridge.daemon import Daemon, Listener
from xwbridge.logs import Console, Scrubber, secrets_in
from xwbridge.observe.lag import LagProbe
from xwbridge.observe.memory import Collector
from xwbridge.providers import known
from xwbridge.storage.audit import AuditTrail
from xwbridge.storage.cluster import Cluster
from xwbridge.storage.cluster.replica import CHANNEL_PATH, Replica
from xwbridge.storage.database import Database
from xwbridge.system.config import Configuration
from xwbridge.system.instance import Instance
from xwbridge.tree.replicas import Replicas
from xwbridge.tunables import Tunables
from xwbridge.web.cluster import ChannelResource
from xwbridge.web.door import Door, make_room
from xwbridge.web.origins import Origins
from xwbridge.web.scales import Scales
from xwbridge.web.site import Resource, Site
from xwbridge.web.tree import TreeResource


class Core:
    def __init__(
        self, reactor: Any, instance: Instance, console: Callable[[Scrubber], Console | None]
    ) -> None:
        self.reactor, self.instance = reactor, instance
        self.settings, self.data_dir = instance.settings, instance.data_dir
        self.database = Database(reactor, self.data_dir, instance.database_url)
        self.keyring = Keyring(reactor, self.database, self.data_dir)
        self.vault = Vault(reactor, self.database, self.data_dir)
        self.live = Configuration(self.database)
        configured = self.settings.providers
        self.provider_settings = known.installed() if configured is None else configured
        self.scrubber = self._scrubber()
        self.daemon = Daemon(console(self.scrubber), self.database.close)
        self.routes: dict[str, Resource] = {}
        self.door, self.scales = Door(reactor, make_room()), Scales()
        self.cluster = self._join_replicas() if self.database.shared else Cluster()
        self.replicas = Replicas(reactor, self.cluster)
        self.trail = AuditTrail(reactor, self.database)
        self.run(self.cluster, self.trail, LagProbe(reactor), Collector(reactor))

    def run(self, *services: IService) -> None:
        """Services start in the order that they are added, and stop in reverse, one after another."""
        for service in services:
            self.daemon.addService(service)

    def listen(self, endpoint: str, fallback: TreeResource) -> None:
        """Call this once every route has been added."""
        allowed, default_url = self.settings.allowed_origins, self.settings.public_url
        origins = Origins(allowed, default_url)
        self._site = site = Site(
            self.reactor, self.routes, fallback, self.keyring, origins, default_url, self.door, self.scales
        )

        def set_public_url(tunables: Tunables) -> None:
            site.public_url = tunables.canonical_origin or default_url.rstrip("/")
            site.origins = Origins(allowed, site.public_url)

        self.live.watch(set_public_url)
        self._listener = Listener(self.reactor, endpoint, site, self.instance)
        self.run(self._listener)

    def url(self) -> str:
        """Known once services start."""
        return self._listener.url

    def clients_url(self) -> str:
        """For a link that no request gives the host of. Empty on a Unix socket."""
        url = self._site.public_url or self.url()
        return "" if url.startswith("unix:") else url

    def _scrubber(self) -> Scrubber:
        providers, bucket = self.provider_settings.values(), self.settings.storage.s3
        secrets = [
            *self.keyring.root_secrets,
            *secrets_in(os.environ),
            *(provider.token for provider in providers),
            *(bucket.credentials if bucket else ()),
            *(urlsplit(url).password or "" for url in (self.instance.database_url, self.instance.redis_url)),
        ]
        return Scrubber(secrets, [provider.url for provider in providers if provider.url])

    def _join_replicas(self) -> Cluster:
        replica = Replica(
            self.reactor,
            self.database,
            self.data_dir,
            self.settings.cluster,
            self.instance.redis_url,
            self.url,
        )
        self.routes[CHANNEL_PATH] = ChannelResource(self.reactor, replica)
        replica.deposed.listen(lambda _: self.daemon.restart())
        return replica
