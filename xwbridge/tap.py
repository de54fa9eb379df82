"""Reads the options and builds the service tree. The only module that wires parts together."""

import gc
import os
import sys
from pathlib import Path
from typing import Any

from twisted.application.service import IService
from twisted.python import usage

from xwbridge import config
from xwbridge.access.keys import Keyring
from xwbridge.daemon import Daemon, Listener
from xwbridge.logs import Console, Scrubber
from xwbridge.storage.database import Database
from xwbridge.web.origins import Origins
from xwbridge.web.site import Resource, Site
from xwbridge.web.status import Liveness, NotFound, Ping


class Options(usage.Options):
    synopsis = "[options]"
    longdesc = "Coding agents and tools behind one address."
    optParameters = (
        ("listen", None, "tcp:8787:interface=127.0.0.1", "A Twisted endpoint: tcp, ssl, unix or systemd."),
        ("config", None, None, "The configuration file (TOML)."),
        ("data-dir", None, None, "Where keys and sessions are kept. [default: ~/.local/state/xwbridge/data]"),
    )


def makeService(options: Options) -> IService:
    try:
        return _build(options)
    except config.ConfigError as error:
        sys.exit(f"xwbridge: {error}")


def _build(options: Any) -> IService:
    from twisted.internet import reactor  # Not at the top, or `twistd --reactor` could not work.

    settings = config.load(Path(options["config"])) if options["config"] else config.Settings()
    state_home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    data_dir = Path(options["data-dir"] or state_home / "xwbridge/data").expanduser().resolve()
    database = Database(reactor, data_dir)
    keyring = Keyring(reactor, database, data_dir)
    scrubber = Scrubber(keyring.root_secrets)

    routes: dict[str, Resource] = {
        "/": Liveness(),
        "/api/ping": Ping(),
        "/acp-server": NotFound(),
        "/acp-server/": NotFound(),
    }
    origins = Origins(settings.allowed_origins, settings.public_url)
    site = Site(reactor, routes, NotFound(), keyring, origins, settings.public_url)

    # Services start in this order, and stop in reverse, each after the one before has finished.
    daemon = Daemon(
        Console(sys.stdout, scrubber) if _logs_to_console(options.parent) else None, database.close
    )
    daemon.addService(Listener(reactor, options["listen"], site))
    gc.freeze()  # What exists by now lives for good, so the collector need never look at it again.
    return daemon


def _logs_to_console(twistd: Any) -> bool:
    return bool(
        twistd and twistd.get("nodaemon") and not any(map(twistd.get, ("logfile", "syslog", "logger")))
    )
