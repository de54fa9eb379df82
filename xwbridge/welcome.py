"""The first lines of the log: what was found, where the keys are, and something to try."""

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from twisted.application.service import Service
from twisted.logger import Logger

from xwbridge.agents.provider import Provider
from xwbridge.config import ADMIN_KEY_VARIABLE, APP_KEY_VARIABLE

log = Logger()

_NO_AGENTS = (
    "Agents: none. Install one, such as `npm install -g @openai/codex` or `pip install 'hermes-agent[acp]'`, "
    "log in to it, and start again. To name one yourself, add a [providers.<id>] table to the --config file."
)


class Welcome(Service):
    def __init__(
        self, url: Callable[[], str], providers: Sequence[Provider], key_files: Mapping[str, Path | None]
    ) -> None:
        self._url, self._providers, self._key_files = url, providers, key_files

    def startService(self) -> None:
        super().startService()
        names = ", ".join(provider.id for provider in self._providers)
        log.info("{agents}", agents=f"Agents: {names}" if names else _NO_AGENTS)
        for what, variable in (("App token", APP_KEY_VARIABLE), ("Admin key", ADMIN_KEY_VARIABLE)):
            log.info("{what}: in {place}", what=what, place=self._key_files[variable] or f"${variable}")
        if not (url := self._url()).startswith("unix:"):
            log.info("Dashboard: {url}/ui/", url=url)
        log.info("Try: {command}", command=self._example())

    def _example(self) -> str:
        file = self._key_files[APP_KEY_VARIABLE]
        token = f"$(cat {shlex.quote(str(file))})" if file else f"${APP_KEY_VARIABLE}"
        url = self._url()
        target = f"--unix-socket {shlex.quote(url[5:])} http://localhost" if url.startswith("unix:") else url
        task = {"method": "session.start", "params": {"sessionId": "hello", "taskPrompt": "Say hello"}}
        body = {"jsonrpc": "2.0", "id": 1, **(task if self._providers else {"method": "acp.capabilities"})}
        headers = f"-H \"Authorization: Bearer {token}\" -H 'Accept: text/event-stream'"
        return f"curl -N {target}/acp/rpc {headers} -d '{json.dumps(body, separators=(',', ':'))}'"
