"""What the app may know of the providers: `acp.capabilities` and `system.logs`."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Raw

from xwbridge.access.keys import Key
from xwbridge.agents.provider import Provider
from xwbridge.app.peer import FORBIDDEN, caller
from xwbridge.logs import RecentLog, Scrubber
from xwbridge.tree.permissions import holds
from xwbridge.wire import json
from xwbridge.wire.jsonrpc import Call, Empty, Handler, RpcError


class Catalogue:
    def __init__(self, providers: Sequence[Provider], scrubber: Scrubber, recent: RecentLog) -> None:
        self._providers, self._scrubber, self._recent = providers, scrubber, recent
        self._encoded = lru_cache(maxsize=64)(self._encode)
        #: The providers that a key may use. A key whose rights change is a new one.
        self.offered_to = lru_cache(maxsize=256)(self._offered_to)
        self.handlers = {
            "acp.capabilities": Handler(Empty, self._capabilities),
            "system.logs": Handler(Empty, self._logs),
        }

    def _offered_to(self, key: Key) -> Sequence[Provider]:
        return tuple(provider for provider in self._providers if may_use(key, provider.id))

    def why_unavailable(self, provider: Provider) -> str:
        return provider.problem and self._scrubber.for_client(
            f"{provider.label} is unavailable: {provider.problem}"
        )

    def _capabilities(self, params: Empty, call: Call) -> Raw:
        return self._encoded(*[(provider, provider.problem) for provider in self.offered_to(caller(call))])

    def _encode(self, *states: tuple[Provider, str]) -> Raw:
        agents, gateways = (
            [self._entry(provider) for provider, _ in states if provider.target == target]
            for target in ("agent", "gateway")
        )
        targets = [target for target, entries in (("agent", agents), ("gateway", gateways)) if entries]
        answer = {
            "availableExecutionTargets": targets,
            "providerCatalog": agents,
            "gatewayProviders": gateways,
            "singleAgent": bool(agents),
            "multiAgent": bool(states),
            # For a bridge that dials this one as its adapter.
            "concurrentRequests": True,
            "durableSessions": True,
            "toolServers": True,
        }
        return Raw(json.encode(answer))

    def _entry(self, provider: Provider) -> dict[str, object]:
        entry = {
            "providerId": provider.id,
            "label": provider.label,
            "targets": [provider.target],
            "category": "protocol-adapter" if provider.settings.protocol == "adapter" else "native",
            "enabled": not provider.problem,
        }
        return entry | ({"unavailableReason": self.why_unavailable(provider)} if provider.problem else {})

    def _logs(self, params: Empty, call: Call) -> dict[str, object]:
        key = caller(call)
        if not key.may("read", "agents") or len(self.offered_to(key)) < len(self._providers):
            raise RpcError(FORBIDDEN, "The log is for keys that may use every agent")
        gateways = [provider for provider in self._providers if provider.target == "gateway"]
        gateway = "connected" if any(not provider.problem for provider in gateways) else "disconnected"
        return {
            "bridgeStatus": "ok",
            "gatewayStatus": gateway if gateways else "unconfigured",
            "bridgeLogs": list(self._recent.lines),
        }


@lru_cache(maxsize=1024)
def may_use(key: Key, provider_id: str, command: str = "run") -> bool:
    """The app's methods need what the same command of the agent's node needs."""
    node = f"agents/{provider_id}"
    return all(holds(key, action, node, f"{node}/{command}") for action in ("read", "call"))
