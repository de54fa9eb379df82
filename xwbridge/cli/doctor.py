"""`xwbridge doctor`."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from xwbridge.cli.bridge import Bridge, Fields, connected
from xwbridge.cli.failure import Exit, Failure
from xwbridge.cli.terminal import one_line, say, say_json
from xwbridge.wire.shapes import Shape

if TYPE_CHECKING:
    from xwbridge.config import Settings

LOW_SPACE_BYTES = 512 << 20
#: How long an agent that is starting, or an upstream that is slow, is waited for.
PATIENCE_SECONDS = 20

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failing": ("✗", "red")}
_INSTALL = "Install one, such as with `npm install -g @openai/codex`, log in to it, and restart the daemon"
_STATES = {
    "setup": "Run `xwbridge pair` for a token, and set it up with that",
    "installing": "Make its database reachable; the daemon's log has the cause",
    "recovery": "The daemon's log has the cause. Mend that, or run `xwbridge pair` and recover it",
}
_STORAGE_FIXES = {
    "database": "See that the database server is up, or that the data directory's disk works",
    "lease": "This replica has lost touch with the database; see that it can reach it",
    "redis": "Start Redis, or change its address with system/maintenance/redis",
    "s3": "See that the bucket is reachable; system/storage/test names the cause",
}


class Finding(Shape, frozen=True):
    subject: str
    state: Literal["ok", "warning", "failing"]
    detail: str
    fix: str | None = None


@click.command()
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="[default: the one that the daemon last started with]",
)
@connected
def doctor(bridge: Bridge, config: Path | None, as_json: bool) -> None:
    """Check the configuration, storage, agents and upstreams, and say how to fix what is wrong.

    It also helps while the daemon is down. It changes nothing.
    """
    findings = []
    for finding in _examine(bridge, config):
        findings.append(finding)
        if not as_json:
            mark, colour = _MARKS[finding.state]
            say(f"{mark} ", nl=False, fg=colour)
            say(f"{finding.subject}: {one_line(finding.detail)}")
            if finding.fix:
                say(f"  → {finding.fix}", fg=colour)
    healthy = all(finding.state != "failing" for finding in findings)
    if as_json:
        say_json({"healthy": healthy, "findings": findings})
    sys.exit(0 if healthy else Exit.FAILED)


def _examine(bridge: Bridge, config_file: Path | None) -> Iterator[Finding]:
    from xwbridge import config  # Not for --help.

    address, listens = bridge.address, True
    if address.is_local:
        try:
            signpost, listens = address.signpost()
        except Failure as failure:
            problem, _, fix = failure.message.rpartition(". ")
            yield Finding("Data directory", "failing", problem, fix)
            return
        config_file = config_file or (
            Path(signpost.config_file) if signpost and signpost.config_file else None
        )
        yield from _data_directory(address.data_dir)
    settings = None
    try:
        settings = config.load(config_file) if config_file else config.Settings()
    except config.ConfigError as error:
        yield Finding(
            "Configuration", "failing", str(error), "Correct the file: the daemon cannot start with it"
        )
    if settings and (config_file or address.is_local):
        yield Finding("Configuration", "ok", str(config_file or "no file, so the defaults apply"))
        yield from _workspaces(settings, config_file)
    if listens:
        yield from _daemon(bridge)
        return
    start = ["twistd", "-n", "--pidfile=", "xwbridge", "--data-dir", str(address.data_dir)]
    command = shlex.join(start + ["--config", str(config_file)] * bool(config_file))
    yield Finding("Daemon", "failing", "not running", f"Start it, such as with: {command}")
    if settings:
        yield from _programs(settings)


def _data_directory(path: Path) -> Iterator[Finding]:
    subject, quoted = "Data directory", shlex.quote(str(path))
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        fix = "Give it to the daemon's user, or name another with --data-dir"
        yield Finding(subject, "failing", f"{nearest} is not a directory that can be written", fix)
    elif (free := shutil.disk_usage(nearest).free) < LOW_SPACE_BYTES:
        fix = "Make room, or lower `retention_days`: turns are refused once the disk is full"
        yield Finding(subject, "warning" if free >> 20 else "failing", f"only {free >> 20} MiB are free", fix)
    elif nearest != path:
        yield Finding(subject, "ok", f"{path} will be made at the first start")
    elif exposed := [each for each in path.glob("*-*") if _is_exposed_key(each)]:
        yield Finding(subject, "failing", f"other users may read {exposed[0]}", f"chmod -R go= {quoted}")
    else:
        yield Finding(subject, "ok", f"{path}, with {free / (1 << 30):.1f} GiB free")


def _is_exposed_key(file: Path) -> bool:
    if file.name not in ("admin-key", "app-token", "root-key"):
        return False
    return bool(file.parent.stat().st_mode & 0o011 and file.stat().st_mode & 0o044)


def _workspaces(settings: "Settings", config_file: Path | None) -> Iterator[Finding]:
    if not settings.workspace_roots and settings.providers != {}:
        file = config_file or "a file, and start the daemon with --config FILE"
        fix = f'To let `xwbridge ask` work in your projects, put workspace_roots = ["~/projects"] in {file}'
        yield Finding("Workspaces", "warning", "agents work in private directories only", fix)
    for root in settings.workspace_roots:
        if os.path.isdir(root):
            yield Finding("Workspace root", "ok", str(root))
        else:
            fix = "Make it, or correct `workspace_roots`"
            yield Finding("Workspace root", "warning", f"{root} is not a directory", fix)


def _programs(settings: "Settings") -> Iterator[Finding]:
    """As far as this shell can tell. The daemon may have another PATH and other variables."""
    from xwbridge.providers import known

    providers = known.installed() if settings.providers is None else settings.providers
    if not providers and settings.providers is None:
        yield Finding("Agents", "warning", "none of the known ones is on PATH", _INSTALL)
    commands = {f"Agent {name}": each.command for name, each in providers.items() if each.command}
    commands |= {f"Upstream {path}": each.command for path, each in settings.mcp_servers.items()}
    for subject, (program, *_) in commands.items():
        if found := shutil.which(program):
            yield Finding(subject, "ok", found)
        else:
            fix = "Install it, or give its full path in `command`"
            yield Finding(subject, "failing", f"{program} is not on PATH", fix)
    for name, each in providers.items():
        if each.token_env and not each.token:
            fix = "Set it in the daemon's environment"
            yield Finding(f"Agent {name}", "warning", f"{each.token_env} is not set here", fix)


def _daemon(bridge: Bridge) -> Iterator[Finding]:
    try:
        state = bridge.state()
    except Failure as failure:
        fix = (
            "Read the daemon's log" if bridge.address.is_local else "Check the URL, and that its daemon runs"
        )
        yield Finding("Daemon", "failing", failure.message, fix)
        return
    if state != "ready":
        yield Finding("Daemon", "failing", f"it is in the state `{state}`", _STATES.get(state))
        return
    try:
        health = _health(bridge)
    except Failure as failure:
        if failure.status in (Exit.DENIED, Exit.NOT_FOUND):
            yield Finding("Key", "failing", failure.message, "Use a valid key with `read` on system/status")
        else:
            yield Finding("Daemon", "failing", failure.message, "Wait for any maintenance; else read its log")
        return
    yield Finding("Daemon", "ok", f"version {health['version']} at {bridge.address.url()}")
    if not health["agents"]:
        yield Finding("Agents", "warning", "there is none that this key may use", _INSTALL)
    for group, subject in (("storage", "Storage"), ("agents", "Agent"), ("upstreams", "Upstream")):
        for part in health[group]:
            name = f"{subject} {part['name']}"
            if part["state"] == "ok":
                yield Finding(name, "ok", "ready" if group == "agents" else "answers")
            elif part["state"] == "checking":
                yield Finding(name, "warning", "no answer yet", "Run this again in a moment")
            else:
                yield Finding(name, "failing", part["reason"], _fix(group, part))


def _health(bridge: Bridge) -> Fields:
    started = time.monotonic()
    health: Fields = bridge.call("system/status/health", maxAgeSec=0)
    while (waited := time.monotonic() - started) < PATIENCE_SECONDS and _is_unsettled(health):
        time.sleep(0.5)
        health = bridge.call("system/status/health", maxAgeSec=int(waited) + 2)
    return health


def _is_unsettled(health: Fields) -> bool:
    return any(part["state"] == "checking" for part in health["agents"] + health["upstreams"])


def _fix(group: str, part: Fields) -> str:
    name, reason = shlex.quote(part["name"]), part["reason"]
    if group == "storage":
        return _STORAGE_FIXES.get(part["name"], "Read the daemon's log")
    if group == "agents":
        if part["kind"] in ("adapter", "openclaw"):
            return f"See that it runs, and check `url` and `token_env` in [providers.{name}]"
        return "See that it is installed, on the daemon's PATH and logged in, as the daemon's user"
    if part["kind"] == "device":
        return "Run `xwbridge device` on that machine"
    if reason.startswith("The secret `"):
        return f"xwbridge secret set {shlex.quote(reason.split('`')[1])}"
    if "~authorize" in reason:
        return f"xwbridge mount {name} --sign-in"
    if "its program" in reason:
        return f'Check `command` in [mcp_servers."{part["name"]}"], and try it by hand'
    if "HTTP 401" in reason or "HTTP 403" in reason:
        return "Give it a valid credential with `xwbridge secret set`"
    return (
        f"Start the server, or correct its address, shown by `xwbridge call system/registry/get path={name}`"
    )
