#!/usr/bin/python3 -I
"""The apply command of `xwbridge executor` for xwbridge.service. See docs/operating.md.

It keeps the settings in one drop-in. An `image` names a release that root has installed, as a virtual
environment in /opt/xwbridge-releases, so a caller chooses among programs and cannot bring one.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

UNIT = "xwbridge.service"
#: What the unit does with no drop-in.
SHIPPED = {"image": "default", "hostPort": 8787, "bindAddress": "127.0.0.1"}
OPTIONS = "--listen ${XWBRIDGE_LISTEN} --config /etc/xwbridge/xwbridge.toml --data-dir /var/lib/xwbridge/data"


class Host:
    def __init__(self, root: Path) -> None:
        self._drop_in = root / f"etc/systemd/system/{UNIT}.d/deployment.conf"
        self._environment = root / "etc/xwbridge/xwbridge.env"
        self._releases = root / "opt/xwbridge-releases"

    def observe(self) -> dict:
        text = self._drop_in.read_text() if self._drop_in.exists() else ""
        settings = dict(SHIPPED)
        if listen := re.search(r"=tcp:(\d+):interface=(\S+)", text):
            settings |= {"hostPort": int(listen[1]), "bindAddress": listen[2]}
        if release := re.search(r"([^/]+)/bin/twistd", text):
            settings["image"] = release[1]
        return settings

    def check(self, settings: dict) -> None:
        self._render(settings)
        if re.search(r"(?m)^\s*XWBRIDGE_LISTEN\s*=", self._environment.read_text(errors="replace")):
            sys.exit(f"{self._environment} sets XWBRIDGE_LISTEN, which would override the settings")
        if settings["hostPort"] != self.observe()["hostPort"]:
            socket.create_server((settings["bindAddress"], settings["hostPort"])).close()

    def apply(self, settings: dict) -> None:
        text = self._render(settings)
        self._drop_in.parent.mkdir(exist_ok=True)
        with (draft := self._drop_in.with_suffix(".draft")).open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._drop_in)
        # A release that crashed may have used up the starts that systemd allows.
        for action in (["daemon-reload"], ["reset-failed", UNIT], ["restart", UNIT]):
            subprocess.run(["systemctl", *action], check=True)

    def _render(self, settings: dict) -> str:
        """Each value is checked here, since systemd gives meaning to many characters."""
        image, port, address = settings["image"], settings["hostPort"], settings["bindAddress"]
        if others := settings.keys() - SHIPPED.keys():
            sys.exit(f"This unit has no setting `{min(others)}`")
        if address not in ("127.0.0.1", "0.0.0.0") or port not in range(1024, 65536):
            sys.exit("This unit listens on 127.0.0.1 or 0.0.0.0, at a port from 1024 up")
        lines = ["[Service]", f"Environment=XWBRIDGE_LISTEN=tcp:{port:d}:interface={address}"]
        if image != SHIPPED["image"]:
            twistd = self._releases / image / "bin/twistd"
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", image) or not os.access(twistd, os.X_OK):
                sys.exit(f"{image!r} is not a release in {self._releases}")
            lines += ["ExecStart=", f"ExecStart={twistd} -n --pidfile= xwbridge {OPTIONS}"]
        return "\n".join(["# Written by xwbridge executor. The next job replaces it.", *lines, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=Path("/"), help="where etc/ and opt/ are")
    parser.add_argument("verb", choices=("observe", "check", "apply"))
    arguments = parser.parse_args()
    host = Host(arguments.root)
    try:
        if arguments.verb == "observe":
            print(json.dumps(host.observe()))
        else:
            getattr(host, arguments.verb)(json.load(sys.stdin))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
