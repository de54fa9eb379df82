"""Puts the device's parts together, and runs them until it is told to stop."""

import os
import sys
from pathlib import Path
from typing import Any

from twisted.internet import reactor as _reactor
from twisted.internet.defer import Deferred
from twisted.logger import Logger, globalLogBeginner

from xwbridge.cli.device.drain import Drain
from xwbridge.cli.device.gateway import Gateway
from xwbridge.cli.device.journal import Journal
from xwbridge.cli.device.offer import Offer
from xwbridge.cli.device.session import Session
from xwbridge.cli.device.settings import DeviceSettings
from xwbridge.logs import Console, Scrubber, secrets_in
from xwbridge.nodes.device.frames import Hello
from xwbridge.storage.workers import Workers
from xwbridge.wire.channel import Channel
from xwbridge.wire.link import Link
from xwbridge.wire.process import hide_from_children

FILE_THREADS = 4

log = Logger()


class Device:
    def __init__(self, reactor: Any, settings: DeviceSettings, key: str, state_dir: Path) -> None:
        self._reactor, self._settings = reactor, settings
        self._gateway = Gateway(reactor, settings.url, settings.id, key)
        self._offer = Offer(reactor, settings, self._gateway, Workers(reactor, "files", FILE_THREADS))
        journal = Journal(reactor, state_dir / f"{settings.id}.journal")
        self._drain = Drain(reactor, settings, self._gateway, self._offer, journal)
        self._link = Link(reactor, "The bridge", self._dial, self._greet)

    def start(self) -> None:
        for service in (self._offer, self._drain, self._link):
            service.startService()

    async def stop(self) -> None:
        for service in (self._drain, self._link, self._offer):
            await service.stopService()

    async def _dial(self) -> Channel:
        await self._offer.settle()
        return await self._gateway.dial()

    async def _greet(self, channel: Channel) -> Session:
        hello = Hello(self._settings.id, self._offer.expose(), self._settings.mount_path)
        session = Session(self._reactor, channel, self._offer, hello)
        self._offer.on_change = session.end_if_outdated
        mount_path = await session.greet()
        self._offer.files.node = f"{mount_path}/fs"
        log.info("Mounted at /{path}", path=mount_path)
        self._drain.wake()
        return session


def run(settings: DeviceSettings, key: str, state_dir: Path) -> None:
    """Raises `ConfigError` if it cannot start."""
    reactor: Any = _reactor
    hide_from_children()
    device = Device(reactor, settings, key, state_dir)
    secrets = [key, *secrets_in(os.environ)]
    globalLogBeginner.beginLoggingTo([Console(sys.stdout, Scrubber(secrets))], redirectStandardIO=False)
    reactor.callWhenRunning(device.start)
    reactor.addSystemEventTrigger("before", "shutdown", lambda: Deferred.fromCoroutine(device.stop()))
    reactor.run()
