"""The connected runtimes, the link that they share, and the gateway's events on their way to them."""

from typing import Any

from msgspec import Raw

from xwbridge.app.gateway.allowed import EVENTS
from xwbridge.app.gateway.runtime import Runtime
from xwbridge.app.gateway.sieve import Sieve, is_open_session
from xwbridge.providers.openclaw import OpenClawProvider
from xwbridge.providers.openclaw.connection import Connection
from xwbridge.providers.openclaw.shapes import AgentEvent, ChatEvent
from xwbridge.wire import json
from xwbridge.wire.link import Link

IDLE_SECONDS = 24 * 3600
MAX_PER_OWNER = 16
MAX_RUNTIMES = 256


class Runtimes:
    def __init__(self, clock: Any, provider: OpenClawProvider, sieve: Sieve) -> None:
        self.provider = provider
        self._clock, self._sieve = clock, sieve
        #: By owner and id, least recently used first.
        self._runtimes: dict[tuple[str, str], Runtime] = {}
        self._link: Link[Connection] | None = None
        provider.device_listener = self._on_device_event

    async def connection(self) -> Connection:
        """Its link is open only while there are runtimes, because it gets every session's events."""
        if self._link is None:
            self._link = self.provider.limited_link(self._on_event)
        return await self._link.ready()

    def add(self, owner: str, runtime: Runtime) -> None:
        """The app takes a new id at each launch, so the least recently used ones make room."""
        self._forget((owner, runtime.id))
        own = [name for name in self._runtimes if name[0] == owner]
        if len(own) >= MAX_PER_OWNER or len(self._runtimes) >= MAX_RUNTIMES:
            self._forget(next(iter(own or self._runtimes)))
        self._runtimes[owner, runtime.id] = runtime
        runtime.expiry = self._clock.callLater(IDLE_SECONDS, self.remove, owner, runtime.id)

    def use(self, owner: str, runtime_id: str) -> Runtime | None:
        if runtime := self._runtimes.pop((owner, runtime_id), None):
            self._runtimes[owner, runtime_id] = runtime
            assert runtime.expiry
            runtime.expiry.reset(IDLE_SECONDS)
        return runtime

    def remove(self, owner: str, runtime_id: str) -> None:
        self._forget((owner, runtime_id))
        if self._link and not self._runtimes:
            link, self._link = self._link, None
            link.disownServiceParent()

    def _forget(self, name: tuple[str, str]) -> None:
        runtime = self._runtimes.pop(name, None)
        if runtime and runtime.expiry and runtime.expiry.active():
            runtime.expiry.cancel()

    def _on_event(self, event: str, raw: Raw) -> None:
        if event not in ("chat", "agent"):
            return
        head = json.decode(raw, AgentEvent)
        audience = [runtime for runtime in self._runtimes.values() if runtime.watches(head.session_key)]
        if not audience or not is_open_session(head.session_key):
            return
        payload = self._sieve.payload(json.decode(raw, dict), EVENTS[event])
        run = _chat_run(payload) if event == "chat" else None
        for runtime in audience:
            runtime.push(event, payload, (head.run_id, head.stream))
            if run:
                runtime.push("chat.run", run, head.run_id)

    def _on_device_event(self, event: str, raw: Raw) -> None:
        if fields := EVENTS.get(event):
            payload = self._sieve.payload(json.decode(raw, dict), fields)
            for runtime in self._runtimes.values():
                if runtime.sees_devices:
                    runtime.push(event, payload, str(payload.get("requestId")))


def _chat_run(payload: dict[str, Any]) -> dict[str, Any] | None:
    """The app's own summary of a chat event."""
    chat = json.decode(json.encode(payload), ChatEvent)
    if chat.state not in ("delta", "final", "aborted", "error"):
        return None
    return {
        "runId": chat.run_id,
        "sessionKey": chat.session_key,
        "state": chat.state,
        "terminal": chat.state != "delta",
        "assistantText": chat.message.text if chat.message else "",
        "errorMessage": chat.error_message or "",
    }
