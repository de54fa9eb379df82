"""Looks for a daemon's keys, secrets and upstream addresses in all that the tests see of it.

| Marker                            | Belongs only in                                       |
|-----------------------------------|-------------------------------------------------------|
| A key, password or stored secret  | The reply that issues it                              |
| A provider's address              | The log                                               |
| A mounted upstream's address      | The log, and replies to those who manage the mounts   |
"""

import io
import re
from http.client import HTTPResponse
from urllib.parse import urlsplit

from websockets.sync.client import ClientConnection

from tests.support import processes

#: Set for every daemon and named in no configuration, so nothing has a reason to pass it on.
BYSTANDER = {"UNRELATED_SETTING": "bystander-value-for-tests"}
_OWN_VARIABLES = ("BRIDGE_AUTH_TOKEN", "XWBRIDGE_ADMIN_KEY", "XWBRIDGE_ROOT_KEY", *BYSTANDER)
_KEY_FILES = ("app-token", "admin-key", "root-key")
_MANAGING = re.compile(r"system/(registry|plugin)/|~register|~authorize")
#: A shorter value could turn up by chance.
_SHORTEST = 12
_OVERLAP = 256


class Leaks:
    def __init__(self):
        self.found = []
        self._kinds = {}

    def plant(self, value, kind="secret"):
        if kind != "secret":
            value = urlsplit(value).netloc
        if len(value := value.strip()) >= _SHORTEST:
            self._kinds[value.encode(errors="replace")] = kind

    def plant_from(self, daemon):
        for name in (*_OWN_VARIABLES, *_variables_named_in(daemon.settings)):
            value = daemon.env.get(name, "")
            self.plant(urlsplit(value).password or "" if "://" in value else value)
        for provider in (daemon.settings.get("providers") or {}).values():
            self.plant(provider.get("url", ""), "provider")
        for file in (daemon.data_dir / name for name in _KEY_FILES):
            self.plant(file.read_text(errors="replace") if file.is_file() else "")

    def search(self, place, data, allowed=()):
        for marker, kind in list(self._kinds.items()):
            if kind not in allowed and (at := data.find(marker)) >= 0:
                end = at + len(marker)
                if kind == "secret" or not data[end : end + 1].isdigit():
                    self.found.append(f"{kind} {marker} in {place}: {data[max(at - 150, 0) : end + 50]}")

    def search_log(self, text):
        self.search("the log", text.encode(), allowed=("provider", "mount"))

    def search_processes(self, daemon):
        self.search("the process list", processes.command_line(daemon).encode())
        for pid in processes.descendants(daemon):
            self.search("the process list", processes.command_line(pid).encode())
            self.search("a child's environment", str(processes.environment(pid)).encode())

    def response_class(self, path):
        """For `http.client`: searches the head and the body as they are read."""
        allowed = ("mount",) if _MANAGING.search(path) else ()

        def respond(*args, **options):
            response = HTTPResponse(*args, **options)
            tap = _Tap(response.fp, lambda data: self.search(f"the reply to {path}", data, allowed))
            response.fp = io.BufferedReader(tap, 1 << 16)
            return response

        return respond

    def socket_class(self):
        """For `websockets`: searches each message as it is received."""
        search = self.search

        class Searched(ClientConnection):
            def recv(self, *args, **options):
                message = super().recv(*args, **options)
                search("a socket's message", message.encode() if isinstance(message, str) else message)
                return message

        return Searched


class _Tap(io.RawIOBase):
    def __init__(self, source, watch):
        self._source, self._watch, self._tail = source, watch, b""

    def readable(self):
        return True

    def fileno(self):
        return self._source.fileno()

    def readinto(self, buffer):
        count = self._source.readinto1(buffer)
        self._watch(seen := self._tail + bytes(buffer[:count]))
        self._tail = seen[-_OVERLAP:]
        return count

    def close(self):
        self._source.close()
        super().close()


def _variables_named_in(settings):
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _variables_named_in(value)
        elif key in ("token_env", "url_env", "secret_access_key_env"):
            yield value
