"""The process as systemd and twistd see it: start in order, listen, say so, and stop in order."""

import atexit
import os
import re
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from twisted.application.service import MultiService, Service
from twisted.internet import endpoints
from twisted.internet.address import UNIXAddress
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.task import deferLater
from twisted.logger import ILogObserver, Logger
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.python.failure import Failure

from xwbridge.config import ConfigError
from xwbridge.system import signpost
from xwbridge.system.instance import Instance
from xwbridge.tree.drain import FLUSH_SECONDS
from xwbridge.wire.process import hide_from_children

BACKLOG = 4096
#: Tells the program that a restart executes which of its descriptors is listening.
_SOCKET_VARIABLE = "XWBRIDGE_LISTENING_FD"

log = Logger()


class Daemon(MultiService):
    """Unlike a plain `MultiService`, it waits for each child to stop before it stops the one before."""

    def __init__(self, observer: ILogObserver | None, close: Callable[[], None]) -> None:
        from twisted.internet import reactor

        super().__init__()
        self._reactor: Any = reactor
        self._observer, self._close = observer, close
        self._directory = os.getcwd()  # twistd may leave it, and the options may be relative to it.
        self._restarting = False

    def restart(self) -> None:
        """Drain, then start afresh in this process. New connections wait meanwhile; none is refused."""
        if self.running and not self._restarting:
            self._reactor.stop()
            log.info("Restarting")
            self._restarting = True
            sockets = [each.hand_over() for each in self if isinstance(each, Listener)]
            atexit.register(self._execute, *sockets)  # By then twistd has removed its PID file.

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
        _notify_systemd(b"RELOADING=1" if self._restarting else b"STOPPING=1")
        # A second Ctrl-C cuts the drain short, which loses nothing. A second SIGTERM is often a mere echo.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, lambda *_: atexit.unregister(self._execute))
        return Deferred.fromCoroutine(self._stop_in_order())

    async def _stop_in_order(self) -> None:
        for service in reversed(list(self)):
            with log.failuresHandled("A service failed to stop"):
                await maybeDeferred(service.stopService)
        if self._restarting:  # For the answer of the request that asked for it to reach its socket.
            await deferLater(self._reactor, FLUSH_SECONDS)
        self._close()
        log.info("Stopped")

    def _execute(self, listening: int) -> None:
        os.set_inheritable(listening, True)
        os.chdir(self._directory)
        arguments = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, arguments, os.environ | {_SOCKET_VARIABLE: str(listening)})


class Listener(Service):
    """Binds before twistd drops privileges. Failing to bind stops the start."""

    def __init__(self, reactor: Any, description: str, site: Any, instance: Instance) -> None:
        self._description, self._site, self._instance = description, site, instance
        self._signpost: BinaryIO | None = None
        self._port: Any = None
        self._handed_over = False
        if inherited := os.environ.pop(_SOCKET_VARIABLE, ""):
            reactor = _Inheritance(reactor, int(inherited))
            if description.startswith("systemd:"):  # Its descriptor is gone, and the number may be reused.
                description = "tcp:0"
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
        self._put_up_signpost()
        log.info("Listening on {url}", url=self.url)

    def stopService(self) -> Deferred[Any] | None:
        super().stopService()
        if self._signpost:
            self._signpost.close()
        return None if self._handed_over else maybeDeferred(self._port.stopListening)

    def hand_over(self) -> int:
        """Accept no more, but leave the socket listening. Returns its descriptor."""
        self._handed_over = True
        self._port.stopReading()
        return os.dup(self._port.fileno())

    @property
    def url(self) -> str:
        address = self._port.getHost()
        if isinstance(address, UNIXAddress):
            return f"unix:{os.fsdecode(address.name or '')}"
        host = f"[{address.host}]" if ":" in address.host else address.host
        return (
            f"{'https' if self._description.startswith(('ssl', 'tls')) else 'http'}://{host}:{address.port}"
        )

    def _put_up_signpost(self) -> None:
        url, file = self.url, self._instance.config_file
        if url.startswith("unix:") and not url.startswith("unix:\0"):
            url = "unix:" + os.path.abspath(url.removeprefix("unix:"))
        try:
            posted = signpost.Signpost(url, str(file) if file else None)
            self._signpost = signpost.put_up(self._instance.data_dir, posted)
        except OSError as error:  # A full disk must not keep the daemon from serving what it has.
            log.warn("The xwbridge command will not find this daemon: {why}", why=error.strerror)


def tls_keys(description: str) -> list[Path]:
    """Where an endpoint that Twisted is given as text takes its private keys from."""
    kind, *parts = (re.sub(r"\\(.)", r"\1", part) for part in re.split(r"(?<!\\):", description))
    named = dict(part.split("=", 1) for part in parts if "=" in part)
    placed = dict(enumerate(part for part in parts if "=" not in part))
    if kind == "ssl":
        return [Path(named.get("privateKey") or placed.get(1, "server.pem"))]
    if kind == "tls" and (directory := named.get("path") or placed.get(0)):
        # Certbot's files are links into archive/DOMAIN, to which each renewal adds.
        files = map(Path.resolve, Path(directory).rglob("*.pem"))
        return [Path(directory), *(file.parent if file.match("archive/*/*") else file for file in files)]
    return []


class _Inheritance:
    """Stands in for the reactor, so that any kind of endpoint listens on the socket that we were left."""

    def __init__(self, reactor: Any, descriptor: int) -> None:
        self._reactor, self._socket = reactor, socket.socket(fileno=descriptor)

    def listenTCP(self, address: object, factory: Any, *args: object, **options: object) -> Any:
        with self._socket:
            return self._reactor.adoptStreamPort(self._socket.fileno(), self._socket.family, factory)

    listenUNIX = listenTCP

    def listenSSL(self, address: object, factory: Any, contextFactory: Any, **options: object) -> Any:
        return self.listenTCP(address, TLSMemoryBIOFactory(contextFactory, False, factory))


def _notify_systemd(state: bytes) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier:
            try:
                notifier.sendto(state, "\0" + path[1:] if path.startswith("@") else path)
            except OSError as error:  # A shell may have inherited the variable. That must not cost the drain.
                log.warn("systemd was not notified: {reason}", reason=error.strerror)
