"""How the command finds a daemon, and which key goes there; and `xwbridge doctor`."""

import signal
import socket
import subprocess
import sys

import pytest

from tests.support import scripted_agent
from tests.support.certificates import self_signed
from tests.support.command import Shell
from tests.support.daemon import ADMIN_KEY, Daemon
from tests.support.htbp import Client, allow, http_tool
from tests.support.operating import NewDaemon, setup
from tests.support.upstream import Upstream
from xwbridge.cli import COMMANDS


@pytest.mark.parametrize("listen", ["unix:bridge.sock", "ssl:0:interface=127.0.0.1:privateKey=localhost.pem"])
@pytest.mark.slow
def test_no_flag_is_needed_wherever_the_daemon_listens(tmp_path, listen):
    daemon = Daemon(tmp_path, env={"XWBRIDGE_ADMIN_KEY": ""})
    daemon.data_dir = tmp_path / "home/.local/state/xwbridge/data"
    self_signed(tmp_path)
    try:
        daemon.start(listen)
        shell = Shell(daemon, tmp_path / "home", XWBRIDGE_DATA_DIR="", XWBRIDGE_ADMIN_KEY="")
        uri = shell.run("store", "put", "-", input="content").stdout.strip()
        assert shell.run("store", "get", uri, "-").stdout == "content"
    finally:
        daemon.stop()


def test_the_local_key_does_not_go_to_whoever_takes_a_dead_daemons_port(start_daemon, tmp_path):
    (daemon := start_daemon()).stop(signal.SIGKILL)
    with socket.create_server(("127.0.0.1", daemon.port)) as successor:
        assert "No daemon is running" in Shell(daemon, tmp_path).run("tree", status=3).stderr
        successor.setblocking(False)
        with pytest.raises(BlockingIOError):
            successor.accept()


def test_a_url_gets_only_a_key_that_was_given_for_it(bridge, upstream, tmp_path):
    shell = Shell(bridge, tmp_path)
    assert shell.json("tree", "--url", upstream.url, status=4)["code"] == "denied"
    assert not upstream.seen
    (tmp_path / "key").write_text(f"\ufeff{Client(bridge).mint(allow('system/status')).key}\r\n")
    remote = ("--url", bridge.url + "/", "--key-file", "key")
    assert shell.json("call", "system/status/get", *remote)["nodeCount"] == 1
    shell.run("key", "list", *remote, status=5)
    wrong = Shell(bridge, tmp_path, XWBRIDGE_KEY="wrong").run("sessions", status=4).stderr
    assert "$XWBRIDGE_KEY" in wrong


def test_an_empty_key_does_not_stand_for_the_admins(bridge, tmp_path):
    assert "$XWBRIDGE_KEY" in Shell(bridge, tmp_path, XWBRIDGE_KEY="").run("key", "list", status=4).stderr


@pytest.mark.parametrize(
    "answer",
    [(200, {}, b'{"state": "up"}'), (200, {}, b"<html>"), (401, {}, b""), (307, {"Location": "/"}, b"")],
)
def test_what_is_no_bridge_gets_no_key_and_its_redirect_is_not_followed(bridge, upstream, tmp_path, answer):
    upstream.routes["/under/~setup/status"] = lambda seen: answer
    shell = Shell(bridge, tmp_path, XWBRIDGE_URL=f"{upstream.url}/under", XWBRIDGE_KEY=ADMIN_KEY)
    assert "is not a bridge" in shell.run("ask", "hi", status=3).stderr
    assert [seen.headers["Authorization"] for seen in upstream.seen] == [None]


@pytest.mark.slow
def test_https_needs_a_trusted_certificate_for_the_host(tmp_path):
    daemon = Daemon(tmp_path, providers={"a": scripted_agent.settings(tmp_path / "agent")})
    trust = {"SSL_CERT_FILE": str(self_signed(tmp_path))}

    def shell(host, **env):
        url = f"https://{host}:{daemon.port}"
        return Shell(daemon, tmp_path, XWBRIDGE_URL=url, XWBRIDGE_KEY=ADMIN_KEY, **env)

    try:
        daemon.start("ssl:0:interface=127.0.0.1:privateKey=localhost.pem")
        assert "self-signed" in shell("localhost").run("ask", "hi", status=3).stderr
        assert "mismatch" in shell("127.0.0.1", **trust).run("ask", "hi", status=3).stderr
        trusting = shell("localhost", **trust)
        trusting.run("doctor")
        assert trusting.run("ask", "STREAM 3 10").stdout == "w0 w1 w2 \n"
        uri = trusting.run("store", "put", "-", input="x" * (1 << 20)).stdout.strip()
        assert trusting.run("store", "get", uri, "-").stdout == "x" * (1 << 20)
    finally:
        daemon.stop()


def test_help_imports_nothing_heavy():
    script = f"""
import sys, click
from xwbridge.cli import main
for name in {list(COMMANDS)}:
    main.get_command(click.Context(main), name)
print(*{{"twisted", "sqlalchemy", "cryptography"}} & sys.modules.keys(), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""


def findings(shell, status):
    return {each["subject"]: each for each in shell.json("doctor", status=status)["findings"]}


@pytest.mark.slow
def test_doctor_says_how_to_fix_each_fault_also_once_the_daemon_is_down(start_daemon, tmp_path):
    providers = {
        "fine": scripted_agent.settings(tmp_path / "agent"),
        "absent": {"protocol": "acp", "command": ["no-such-agent"]},
    }
    daemon = start_daemon(providers=providers)
    shell, admin = Shell(daemon, tmp_path), Client(daemon)
    with Upstream() as upstream:
        admin.mount("shop", "http", endpoint=upstream.url, authRef="token", tools=[http_tool("t")])
        found = findings(shell, 1)
        failing = {subject for subject, each in found.items() if each["state"] == "failing"}
        assert failing == {"Agent absent", "Upstream shop"}
        assert found["Agent fine"]["state"] == found["Storage database"]["state"] == "ok"
        assert found["Upstream shop"]["fix"] == "xwbridge secret set token"
        shell.run("secret", "set", "token", input="value")
        assert findings(shell, 1)["Upstream shop"]["state"] == "ok"

    daemon.stop()
    found = findings(shell, 1)
    assert str(daemon.directory / "config.toml") in found["Daemon"]["fix"]
    assert (found["Agent fine"]["state"], found["Agent absent"]["state"]) == ("ok", "failing")
    (daemon.directory / "config.toml").write_text("workspace_root = []")
    daemon.data_dir.chmod(0o755)
    (daemon.data_dir / "root-key").chmod(0o644)
    found = findings(shell, 1)
    assert "workspace_root: unknown key" in found["Configuration"]["detail"]
    assert "chmod" in found["Data directory"]["fix"]
    assert all(each.get("fix") for each in found.values() if each["state"] != "ok")


def test_doctor_is_content_with_a_healthy_daemon(bridge, tmp_path):
    assert "✓ Agent first: ready\n" in Shell(bridge, tmp_path).run("doctor").stdout


@pytest.mark.slow
def test_a_daemon_that_waits_for_set_up_is_reported_at_once(tmp_path):
    with NewDaemon(tmp_path) as daemon:
        shell = Shell(daemon, tmp_path)
        assert "xwbridge pair" in findings(shell, 1)["Daemon"]["fix"]
        assert "Reconnecting" not in shell.run("ask", "hi", status=3).stderr
        paired = shell.json("pair")
        assert (paired["mode"], setup(daemon, "defaults", paired["token"]).status) == ("setup", 200)
