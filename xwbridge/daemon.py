"""The process as systemd and twistd see it: start in order, listen, say so, and stop in order."""

import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

from twisted.application.service import MultiService, Service
from twisted.internet import endpoints
from twisted.internet.address import UNIXAddress
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.logger import ILogObserver, Logger
from twisted.python.failure import Failure

from xwbridge.config import ConfigError
from xwbridge.wire.process import hide_from_children

BACKLOG = 4096

log = Logger()


class Daemon(MultiService):
    """Unlike a plain `MultiService`, it waits for each child to stop before it stops the one before."""

    def __init__(self, observer: ILogObserver | None, close: Callable[[], None]) -> None:
        super().__init__()
        self._observer, self._close = observer, close

    def setServiceParent(self, parent: Any) -> None:
        if self._observer:
            parent.setComponent(ILogObserver, self._observer)  # Where twistd looks for one.
        super().setServiceParent(parent)

    def startService(self) -> None:
        hide_from_children()
        super().startService()
        _notify_systemd(b"READY=1")

    def stopService(self) -> Deferred[None]:
        Service.stopService(self)
        _notify_systemd(b"STOPPING=1")
        # A second Ctrl-C cuts the drain short, which loses nothing. A second SIGTERM is often a mere echo.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, lambda *_: None)
        return Deferred.fromCoroutine(self._stop_in_order())

    async def _stop_in_order(self) -> None:
        for service in reversed(list(self)):
            with log.failuresHandled("A service failed to stop"):
                await maybeDeferred(service.stopService)
        self._close()
        log.info("Stopped")


class Listener(Service):
    """Binds before twistd drops privileges. Failing to bind stops the start."""

    def __init__(self, reactor: Any, description: str, site: Any) -> None:
        self._description, self._site = description, site
        self._port: Any = None
        if description.startswith(("tcp", "ssl:", "unix:")) and "backlog=" not in description:
            description += f":backlog={BACKLOG}"
        try:
            self._endpoint = endpoints.serverFromString(reactor, description)
        except Exception as error:  # Each kind of endpoint has its own ways to fail.
            raise ConfigError(f"--listen {self._description}: not a usable endpoint ({error})") from None

    def privilegedStartService(self) -> None:
        outcome: list[Any] = []
        self._endpoint.listen(self._site).addBoth(outcome.append)
        self._port = outcome[0]
        if isinstance(self._port, Failure):
            sys.exit(f"xwbridge: --listen {self._description}: {self._port.getErrorMessage()}")

    def startService(self) -> None:
        super().startService()
        log.info("Listening on {url}", url=self.url)

    def stopService(self) -> Deferred[Any]:
        super().stopService()
        return maybeDeferred(self._port.stopListening)

    @property
    def url(self) -> str:
        address = self._port.getHost()
        if isinstance(address, UNIXAddress):
            return f"unix:{os.fsdecode(address.name or '')}"
        host = f"[{address.host}]" if ":" in address.host else address.host
        return (
            f"{'https' if self._description.startswith(('ssl', 'tls')) else 'http'}://{host}:{address.port}"
        )


def _notify_systemd(state: bytes) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier:
            notifier.sendto(state, "\0" + path[1:] if path.startswith("@") else path)
