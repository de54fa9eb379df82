"""A real Caddy, on the shipped Caddyfile."""

import contextlib
import copy
import subprocess

from tests.support import PROGRAMS, ROOT, eventually, free_port

#: As in docs/replicas.md.
BALANCING = "lb_policy round_robin\nlb_try_duration 5s\nfail_duration 2s\n"


@contextlib.contextmanager
def behind_caddy(daemon, directory, *others):
    """The daemon as a client sees it through Caddy. Its `log` is Caddy's. `others` are more replicas."""
    front = copy.copy(daemon)
    front.port, front.directory = free_port(), directory
    (directory / "Caddyfile").write_text(
        (ROOT / "systemd/Caddyfile")
        .read_text()
        .replace("\tadmin off\n", "\tadmin off\n\tauto_https off\n\tdefault_bind 127.0.0.1\n")
        .replace("bridge.example.com {", f"{front.url} {{")
        .replace("127.0.0.1:8787", " ".join(f"127.0.0.1:{each.port}" for each in (daemon, *others)))
        .replace("\t\ttransport http", f"{BALANCING if others else ''}\t\ttransport http")
    )
    with (directory / "log").open("w") as log:
        command = [PROGRAMS / "caddy/bin/caddy", "run"]
        caddy = subprocess.Popen(command, cwd=directory, env={"HOME": directory}, stdout=log, stderr=log)
    try:
        eventually(lambda: "serving initial configuration" in front.log or caddy.poll())
        assert caddy.poll() is None, front.log
        yield front
    finally:
        caddy.kill()
        caddy.wait()
