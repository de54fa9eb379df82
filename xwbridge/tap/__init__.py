"""Reads the options and builds the service tree. The only package that wires parts together.

Each step takes the earlier ones that it builds on. A part gets the collaborators it uses, never a step.
"""

# ruff: noqa: E402
import gc

# Until `makeService` ends. Imports and a large tree make many objects, and next to no garbage.
gc.disable()

import sys
from functools import partial
from pathlib import Path
from typing import Any

from twisted.application.service import IService
from twisted.python import usage

from xwbridge import config
from xwbridge.daemon import tls_keys
from xwbridge.logs import Console, Scrubber
from xwbridge.standby import standby
from xwbridge.system.instance import Instance
from xwbridge.system.signpost import find_data_dir
from xwbridge.tap.agents import Agents, serve_app
from xwbridge.tap.core import Core
from xwbridge.tap.storage import Storage
from xwbridge.tap.system import add_builtins, add_management, serve_health
from xwbridge.tap.tools import Tools, TreeRoutes
from xwbridge.welcome import Welcome
from xwbridge.wire.process import hide_files


class Options(usage.Options):
    synopsis = "[options]"
    longdesc = "Coding agents and tools behind one address."
    optFlags = (("setup", None, "If there is no instance yet, wait for /~setup/configure."),)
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
    finally:
        gc.enable()


def _build(options: Any) -> IService:
    from twisted.internet import reactor  # Not at the top, or `twistd --reactor` could not work.

    file = Path(options["config"]) if options["config"] else None
    settings = config.load(file) if file else config.Settings()
    instance = Instance(find_data_dir(options["data-dir"]), settings, file and file.absolute())
    hide_files(*instance.private_paths(), *config.files_of(file), *tls_keys(options["listen"]))
    console = partial(_console, options)
    if waiting := standby(reactor, instance, options["listen"], options["setup"], console):
        return waiting
    core = Core(reactor, instance, console)
    storage = Storage(core)
    tools = Tools(core, storage)
    add_builtins(core, storage, tools)
    add_management(core, storage, tools)
    tree = TreeRoutes(core, storage, tools)
    agents = Agents(core, storage, tools, tree)
    serve_app(core, tools, agents)
    serve_health(core, storage, tools, agents)
    core.listen(options["listen"], tree.fallback)
    core.run(Welcome(core.url, list(agents.providers.values()), core.keyring.files))
    gc.freeze()  # What exists by now lives for good, so the collector need never look at it again.
    return core.daemon


def _console(options: Any, scrubber: Scrubber) -> Console | None:
    twistd = options.parent
    in_use = twistd and twistd.get("nodaemon") and not any(map(twistd.get, ("logfile", "syslog", "logger")))
    return Console(sys.stdout, scrubber) if in_use else None
