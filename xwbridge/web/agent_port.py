"""Where agents reach the tree: a port of its own, which takes only their keys and has no other route.

So it does not matter how the daemon listens for clients, and tools stay in reach while turns drain.
"""

from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.error import CannotListenError
from twisted.logger import Logger

from xwbridge.agents.provider import TaskFailed
from xwbridge.config import AgentToolsSettings
from xwbridge.web.site import Site

log = Logger()


class AgentPort(Service):
    """It stays shut until the first agent gets tools."""

    def __init__(self, reactor: Any, site: Site, settings: AgentToolsSettings) -> None:
        self._reactor, self._site, self._settings = reactor, site, settings
        self._port: Any = None

    def mcp_url(self) -> str:
        settings = self._settings
        if self._port is None:
            try:
                self._port = self._reactor.listenTCP(settings.port, self._site, interface=settings.interface)
            except CannotListenError as error:
                log.error("The port of [agent_tools] cannot be opened: {error}", error=error)
                raise TaskFailed(
                    "The port for agents' tools cannot be opened; see the bridge's log"
                ) from None
        base = settings.url.rstrip("/") or f"http://{settings.interface}:{self._port.getHost().port}"
        return f"{base}/~mcp?mode=auto"

    def stopService(self) -> Deferred[Any] | None:
        super().stopService()
        return maybeDeferred(self._port.stopListening) if self._port else None
