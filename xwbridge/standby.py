"""The daemon while it cannot serve: before set-up, without its database, or during maintenance.

It answers health, set-up and the dashboard, works on what is in its way, and restarts once that is gone.
"""

import os
import shlex
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from twisted.application.service import Service
from twisted.internet.task import deferLater
from twisted.logger import ILogObserver, Logger

from xwbridge.config import ConfigError
from xwbridge.daemon import Daemon, Listener
from xwbridge.logs import Scrubber, secrets_in
from xwbridge.storage.direct import Unusable
from xwbridge.storage.workers import Workers
from xwbridge.system.instance import Instance
from xwbridge.system.maintenance.work import Maintenance
from xwbridge.system.pairing import Pairing
from xwbridge.system.readiness import Obstacle, find_obstacle
from xwbridge.system.setup import Installer
from xwbridge.web.origins import Origins
from xwbridge.web.setup import Paired, Unavailable, standby_routes
from xwbridge.web.site import Site
from xwbridge.web.ui import dashboard_routes
from xwbridge.wire.waiting import spawn

RETRY_SECONDS = 1

log = Logger()


def standby(
    reactor: Any,
    instance: Instance,
    listen: str,
    wants_setup: bool,
    observer: Callable[[Scrubber], ILogObserver | None],
) -> Daemon | None:
    """None if the instance can serve."""
    pairing, settings = Pairing(instance.data_dir), instance.settings
    try:
        obstacle = find_obstacle(reactor, instance, wants_setup)
        if obstacle and obstacle.mode:
            pairing.invite(obstacle.mode)
        else:
            pairing.end()
    except (OSError, Unusable) as error:
        raise ConfigError(f"{instance.data_dir}: {error}") from None
    if obstacle is None:
        return None
    daemon = Daemon(observer(Scrubber(secrets_in(os.environ))), close=lambda: None)
    worker = Workers(reactor, "standby", 1)
    paired = Paired(reactor, pairing, Installer(reactor, instance, worker), daemon.restart)
    routes = standby_routes(instance.record.instance_id, obstacle, paired) | dashboard_routes()
    origins = Origins(settings.allowed_origins, settings.public_url)
    no_keyring: Any = SimpleNamespace(confirmed=True)  # No route here takes a key, so none need wait for one.
    site = Site(reactor, routes, Unavailable(obstacle), no_keyring, origins, settings.public_url)
    daemon.addService(Listener(reactor, listen, site, instance))
    daemon.addService(_Waiter(reactor, instance, obstacle, worker, paired, daemon))
    return daemon


class _Waiter(Service):
    def __init__(
        self,
        reactor: Any,
        instance: Instance,
        obstacle: Obstacle,
        worker: Workers,
        paired: Paired,
        daemon: Daemon,
    ) -> None:
        self._reactor, self._instance, self._obstacle = reactor, instance, obstacle
        self._worker, self._paired, self._daemon = worker, paired, daemon
        self._cause = ""

    def startService(self) -> None:
        super().startService()
        self._report(self._obstacle.cause)
        if mode := self._obstacle.mode:
            command = f"xwbridge pair --data-dir {shlex.quote(str(self._instance.data_dir))}"
            log.info("For {mode} through /~setup, get a token with: {command}", mode=mode, command=command)
        if self._obstacle.state != "setup":
            self._reactor.callWhenRunning(lambda: spawn(self._wait()))

    async def _wait(self) -> None:
        record = self._instance.record
        maintenance = (
            record.journal and record.plan and Maintenance(self._instance, record.journal, record.plan)
        )
        while self.running:
            try:
                await self._worker.run(maintenance.run if maintenance else self._look)
            except (Unusable, ConfigError) as error:
                self._report(str(error))
            else:
                if not self._paired.busy:
                    self._daemon.restart()
                    return
            await deferLater(self._reactor, RETRY_SECONDS)

    def _look(self) -> None:
        """Raises `Unusable` while the same thing is in the way."""
        found = self._obstacle if self._paired.busy else find_obstacle(self._reactor, self._instance, False)
        if found and (found.state, found.check) == (self._obstacle.state, self._obstacle.check):
            raise Unusable(found.cause)

    def _report(self, cause: str) -> None:
        if cause != self._cause:
            self._cause = cause
            log.warn("Not serving: {cause}", cause=cause)
