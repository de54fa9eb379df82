"""The search that every daemon in the suite undergoes finds what is leaked on purpose."""

import pytest

from tests.support import scripted_agent
from tests.support.app import TRANSPORTS, App
from tests.support.daemon import ADMIN_KEY, APP_KEY, Daemon
from tests.support.htbp import Client, http_tool
from tests.support.leaks import BYSTANDER

SECRET = "a-stored-secret-value"


def test_it_looks_in_replies_processes_the_log_and_metrics(tmp_path, upstream):
    agent = scripted_agent.settings(tmp_path / "agent", "--name", ADMIN_KEY, pass_env=list(BYSTANDER))
    far = {"protocol": "adapter", "url": f"{upstream.url}/acp/rpc"}
    daemon = Daemon(tmp_path, providers={"agent": agent, "far": far}).start()
    try:
        admin = Client(daemon)
        admin.set_secret("token", SECRET)
        admin.mount(
            "mounted", "http", endpoint=f"http://localhost:{upstream.port}", tools=[http_tool("echo")]
        )
        admin.call("mounted/echo", secret=SECRET, provider=upstream.url, mount=f"localhost:{upstream.port}")
        for transport in TRANSPORTS:
            App(daemon, transport).thread("agent").say(f"SAY {APP_KEY}")
        daemon.leaks.plant("Listening on http")
        daemon.leaks.plant("xwbridge_turns")
    finally:
        with pytest.raises(AssertionError, match="secret"):
            daemon.__exit__()
    found = {line.partition(": b")[0] for line in daemon.leaks.found}
    assert found >= {
        f"secret b'{SECRET}' in the reply to /mounted/echo",
        f"provider b'127.0.0.1:{upstream.port}' in the reply to /mounted/echo",
        f"mount b'localhost:{upstream.port}' in the reply to /mounted/echo",
        f"secret b'{APP_KEY}' in the reply to /acp/rpc",
        f"secret b'{APP_KEY}' in a socket's message",
        f"secret b'{ADMIN_KEY}' in the process list",
        "secret b'bystander-value-for-tests' in a child's environment",
        "secret b'Listening on http' in the log",
        "secret b'xwbridge_turns' in the reply to /metrics",
    }
