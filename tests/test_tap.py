import re
import socket
import sqlite3
import subprocess

import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import App
from tests.support.daemon import Daemon


def refusal(daemon, command=None):
    """The one line with which the daemon declines to start."""
    run = subprocess.run(
        command or daemon.command(), env=daemon.env, capture_output=True, text=True, timeout=60
    )
    [line] = (run.stdout + run.stderr).splitlines()
    assert run.returncode == 1
    return line


def test_the_first_start_makes_keys_and_prints_a_command_that_works(start_daemon, tmp_path):
    env = {"BRIDGE_AUTH_TOKEN": "", "XWBRIDGE_ADMIN_KEY": ""}
    daemon = start_daemon(env=env, providers={"agent": scripted_agent.settings(tmp_path)})
    example = eventually(lambda: re.search("Try: (.*)", daemon.log))[1]
    token = (daemon.data_dir / "app-token").read_text().strip()

    assert "Agents: agent" in daemon.log
    assert f"App token: in {daemon.data_dir / 'app-token'}" in daemon.log
    assert token not in daemon.log
    assert '"output":"ok"' in subprocess.check_output(["sh", "-c", example], text=True)
    assert not [
        path for path in [daemon.data_dir, *daemon.data_dir.rglob("*")] if path.stat().st_mode & 0o077
    ]
    assert daemon.restart().http("GET", "/api/ping", key=token).status == 200


def test_with_no_agent_it_says_how_to_add_one(start_daemon):
    daemon = start_daemon(env={"PATH": "/nowhere"}, providers=None)
    eventually(lambda: "Agents: none. Install one" in daemon.log)


def test_a_bad_configuration_stops_the_start_with_one_line(tmp_path):
    daemon = Daemon(tmp_path, providers={"gemini": {"protocol": "acp", "comand": ["gemini"]}})
    assert refusal(daemon).startswith(
        f"xwbridge: {tmp_path}/config.toml: providers.gemini.comand: unknown key"
    )


def test_a_second_daemon_on_the_same_directory_is_refused(bridge):
    assert "in use by another xwbridge daemon" in refusal(bridge)


def test_a_database_from_a_newer_release_is_refused(start_daemon):
    daemon = start_daemon()
    daemon.stop()
    with sqlite3.connect(daemon.data_dir / "xwbridge.db") as database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer release" in refusal(daemon)


@pytest.mark.parametrize(
    ("listen", "cause"), [("tcp:{port}:interface=127.0.0.1", "in use"), ("8787", "endpoint")]
)
def test_an_address_that_cannot_be_used_stops_the_start(tmp_path, listen, cause):
    daemon = Daemon(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cause in refusal(daemon, daemon.command(listen.format(port=taken.getsockname()[1])))


def test_a_key_that_an_agent_echoes_reaches_neither_client_nor_log(start_daemon):
    agent = {"protocol": "acp", "command": ["sh", "-c", 'echo "bad key $XAI_API_KEY" >&2; exit 1']}
    daemon = start_daemon(env={"XAI_API_KEY": "xai-0123456789"}, providers={"hermes": agent})
    error = App(daemon).thread("hermes").say("hello")["error"]
    assert ("bad key [secret]" in error, "xai-0123456789" in daemon.log) == (True, False)


def test_redis_without_postgresql_is_refused(tmp_path):
    daemon = Daemon(tmp_path, {"REDIS_URL": "redis://127.0.0.1:1"}, redis={"url_env": "REDIS_URL"})
    assert "need PostgreSQL in [database]" in refusal(daemon)
