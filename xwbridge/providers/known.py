"""The providers that run when the configuration names none."""

import shutil

from xwbridge.config import ProviderSettings
from xwbridge.providers.acp.agents import KNOWN_AGENTS
from xwbridge.providers.codex.client import CODEX

_OPENCLAW = ProviderSettings(
    protocol="openclaw", url="ws://127.0.0.1:18789", token_env="OPENCLAW_GATEWAY_TOKEN"
)


def installed() -> dict[str, ProviderSettings]:
    """The known agents on `PATH`, and OpenClaw if its token is set."""
    candidates = [
        ProviderSettings(protocol="codex", command=CODEX.command),
        *(ProviderSettings(protocol="acp", command=agent.command) for agent in KNOWN_AGENTS),
    ]
    found = {settings.command[0]: settings for settings in candidates if shutil.which(settings.command[0])}
    return {**found, "openclaw": _OPENCLAW} if _OPENCLAW.token else found
