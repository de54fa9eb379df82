"""The daemon's unit, and each kind of `--listen`."""

import json
import re
import socket
import ssl
import subprocess
import tempfile

import pytest
from websockets.sync.client import connect, unix_connect

from tests.deploy.units import SYSTEMD, Unit, section
from tests.support import scripted_agent
from tests.support.app import App, envelope
from tests.support.certificates import self_signed
from tests.support.daemon import APP_KEY, Daemon
from xwbridge import config
from xwbridge.wire import keeper

KEYS = {"BRIDGE_AUTH_TOKEN": APP_KEY}
AUTHORIZED = {"Authorization": f"Bearer {APP_KEY}"}


def fetch_root(connection):
    with connection, connection.makefile("rb") as reply:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return reply.read()


def capabilities_over(websocket):
    with websocket:
        websocket.send(json.dumps(envelope("acp.capabilities", {})))
        return json.loads(websocket.recv(30))["result"]


@pytest.mark.programs
def test_systemd_has_no_complaint_about_any_unit(tmp_path):
    for unit in (*SYSTEMD.glob("*.service"), *SYSTEMD.glob("*.socket")):
        # It looks for the program, which is not installed here.
        (tmp_path / unit.name).write_text(re.sub(r"/opt/xwbridge/bin/\w+", "/bin/true", unit.read_text()))
    names = [str(unit).replace("@.", "@hermes.") for unit in tmp_path.iterdir()]
    verdict = subprocess.run(["systemd-analyze", "verify", *names], capture_output=True, text=True)
    assert len(names) == 6
    assert verdict.returncode == 0, verdict.stderr
    assert "xwbridge" not in verdict.stdout + verdict.stderr


def test_both_services_are_confined_alike_and_have_time_to_drain():
    daemon, agent = (dict(section(f"xwbridge{kind}.service", "Service")) for kind in ("", "-agent@"))
    differing = {name for name, _ in daemon.items() ^ agent.items()}
    assert differing == {"user", "statedirectory", "environment", "environmentfile", "execstart"}
    assert int(daemon["timeoutstopsec"]) > config.Settings().drain_seconds + 2 * keeper.GRACE_SECONDS


def test_the_example_configurations_load_and_meet():
    outer, inner = config.load(SYSTEMD / "xwbridge.toml"), config.load(SYSTEMD / "agent.toml")
    (name,) = inner.providers
    address = section("xwbridge-agent@.socket", "Socket")["ListenStream"]
    assert outer.providers[name].url == f"ws://{address}/acp"


def test_it_says_when_it_is_ready_and_when_it_drains(tmp_path):
    env = KEYS | {"XWBRIDGE_LISTEN": "tcp:0:interface=127.0.0.1"}
    with Unit(tmp_path, "xwbridge", env, providers={"a": scripted_agent.settings(tmp_path / "a")}) as unit:
        turn = App(unit).thread("a").send(f"WAIT {tmp_path / 'gate'}")
        turn.until("delta")
        unit.process.terminate()
        assert unit.notice() == "STOPPING=1"
        (tmp_path / "gate").touch()
        assert turn.result["output"] == "waiting done"
        assert unit.process.wait(30) in (0, -15)


def test_a_notification_socket_that_is_gone_stops_nothing(start_daemon, tmp_path):
    daemon = start_daemon(env={"NOTIFY_SOCKET": str(tmp_path / "gone")})
    assert daemon.http("GET", "/livez").status == 200
    daemon.stop()
    assert "Stopped" in daemon.log


def test_with_the_socket_unit_a_client_waits_through_a_restart(tmp_path):
    env = KEYS | {"XWBRIDGE_LISTEN": "systemd:domain=INET:name=web"}
    with socket.create_server(("127.0.0.1", 0)) as port, Unit(tmp_path, "xwbridge", env, port) as unit:
        unit.stop()
        waiting = socket.create_connection(port.getsockname(), 30)
        unit.start()
        assert b" is running" in fetch_root(waiting)


def test_a_unix_socket_serves_again_after_a_crash(tmp_path):
    daemon = Daemon(tmp_path)
    with tempfile.TemporaryDirectory() as short:  # A socket's path holds about 100 bytes.
        path = f"{short}/web"
        try:
            daemon.start(f"unix:{path}:mode=660:lockfile=1").stop(9)
            daemon.start(f"unix:{path}:mode=660:lockfile=1")
            (client := socket.socket(socket.AF_UNIX)).connect(path)
            assert b" is running" in fetch_root(client)
            websocket = unix_connect(path, "ws://localhost/acp", additional_headers=AUTHORIZED)
            assert "providerCatalog" in capabilities_over(websocket)
        finally:
            daemon.__exit__()


def test_tls_carries_http_and_websockets(tmp_path):
    pem, daemon = self_signed(tmp_path), Daemon(tmp_path)
    trust = ssl.create_default_context(cafile=pem)
    try:
        daemon.start(f"ssl:0:interface=127.0.0.1:privateKey={pem}")
        assert "Listening on https://" in daemon.log
        plain = socket.create_connection(("127.0.0.1", daemon.port), 30)
        assert b" is running" in fetch_root(trust.wrap_socket(plain, server_hostname="localhost"))
        url = f"wss://localhost:{daemon.port}/acp"
        websocket = connect(url, ssl=trust, additional_headers=AUTHORIZED, proxy=None)
        assert "providerCatalog" in capabilities_over(websocket)
    finally:
        daemon.__exit__()
