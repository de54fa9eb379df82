"""The daemon's restart of itself, which switching Redis off brings about."""

import json
import socket
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import pytest

from tests.deploy.units import Unit
from tests.support import eventually, scripted_agent
from tests.support.app import App
from tests.support.certificates import self_signed
from tests.support.daemon import ADMIN_KEY, APP_KEY, Daemon
from tests.support.htbp import Client

pytestmark = pytest.mark.programs


def test_under_systemd_it_is_a_reload_that_a_stop_overrides(tmp_path):
    keys = {"BRIDGE_AUTH_TOKEN": APP_KEY, "XWBRIDGE_ADMIN_KEY": ADMIN_KEY}
    env = keys | {"XWBRIDGE_LISTEN": "systemd:domain=INET:name=web"}
    providers = {"a": scripted_agent.settings(tmp_path / "a")}
    with (
        socket.create_server(("127.0.0.1", 0)) as port,
        Unit(tmp_path, "xwbridge", env, port, providers=providers) as unit,
    ):
        Client(unit).call("system/maintenance/redis", expectedRevision=1, redisUrl=None)
        assert [unit.notice(), unit.notice()] == ["RELOADING=1", "READY=1"]

        turn = App(unit).thread("a").send(f"WAIT {tmp_path / 'gate'}")
        turn.until("delta")
        Client(unit).call("system/maintenance/redis", expectedRevision=2, redisUrl=None)
        eventually(lambda: "for 1 turns" in unit.log)
        unit.process.terminate()
        (tmp_path / "gate").touch()
        assert (turn.result["success"], unit.process.wait(60)) == (True, 0)


def test_a_tls_port_stays_open_and_stays_tls(tmp_path):
    pem, daemon = self_signed(tmp_path), Daemon(tmp_path)
    trust = ssl.create_default_context(cafile=pem)

    def call(command, **arguments):
        headers = {"Authorization": f"Bearer {ADMIN_KEY}", "Accept": "application/json"}
        with closing(HTTPSConnection("localhost", daemon.port, timeout=90, context=trust)) as connection:
            connection.request("POST", f"/system/maintenance/{command}", json.dumps(arguments), headers)
            return json.load(connection.getresponse())

    try:
        daemon.start(f"ssl:0:interface=127.0.0.1:privateKey={pem}")
        call("redis", expectedRevision=1, redisUrl=None)
        assert (call("status")["revision"], daemon.log.count("Listening on https://")) == (2, 2)
    finally:
        daemon.__exit__()
