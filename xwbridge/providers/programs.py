"""An agent's program: how it is started, and what to tell a user who cannot start it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import frozen

from xwbridge.config import ProviderSettings
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.process import Child, Confinement, NotInstalled, child_environment, launch


def _loopback_without_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """Or the agent would send its key for the bridge's tools to the proxy."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return {}
    direct = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    hosts = direct if direct == "*" else f"{direct},127.0.0.1".lstrip(",")
    return {"no_proxy": hosts, "NO_PROXY": hosts}


@frozen(kw_only=True)
class Program:
    #: The usual launch line. Its first word is also the provider's usual id.
    command: tuple[str, ...] = ()
    #: Passed on from the daemon's environment without being listed in `pass_env`.
    variables: tuple[str, ...] = ()
    confinement: Confinement = Confinement.ANY
    how_to_install: str = "check the provider's `command`"
    how_to_log_in: str = "log in with the agent's own command, or list its key in `pass_env`"

    def launch(
        self, reactor: Any, settings: ProviderSettings, home: Path, forced: Mapping[str, str]
    ) -> Child:
        environment = {**child_environment((*self.variables, *settings.pass_env)), **forced}
        confinement = self.confinement if settings.confined else Confinement.NONE
        environment |= _loopback_without_proxy(environment)
        try:
            child = Child(reactor, streams_turns=True)
            return launch(reactor, settings.command, environment, home, confinement, child)
        except NotInstalled as error:
            raise Disconnected(f"{error}; {self.how_to_install}") from None

    def logged_out(self, reason: str) -> str:
        return f"{reason.rstrip('. ')}; as the daemon's user, {self.how_to_log_in}"
