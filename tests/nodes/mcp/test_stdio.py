"""Servers from the configuration file."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import eventually
from tests.support.daemon import Daemon
from tests.support.htbp import Client, error_of
from tests.support.mcp import SDK_SERVER, at_once

# Like some real servers, it greets on standard output and exits unless `initialize` comes first.
TOUCHY = """
import json, os, sys
print("Starting up", flush=True)
for number, line in enumerate(sys.stdin):
    message = json.loads(line)
    if number == 0 and message["method"] != "initialize":
        sys.exit("expected initialize")
    content = [{"type": "text", "text": str(os.getpid())}]
    result = {"protocolVersion": "2024-11-05", "tools": [{"name": "pid"}], "content": content}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""
SERVERS = {
    "tools/sdk": {"command": SDK_SERVER, "description": "Fixtures", "pass_env": ["WANTED"]},
    "tools/touchy": {"command": [sys.executable, "-c", TOUCHY]},
    "tools/absent": {"command": ["no-such-program"]},
}


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    env = {"WANTED": "yes please", "UNWANTED": "no"}
    with Daemon(tmp_path_factory.mktemp("daemon"), env, mcp_servers=SERVERS) as daemon:
        client = Client(daemon)
        eventually(
            lambda: all(client.get(f"tools/{name}/~help").status == 200 for name in ("sdk", "touchy")), 90
        )
        yield client


def test_a_modern_server_is_listed_and_serves_many_calls_at_once(admin):
    assert admin.help("tools/sdk")["node"] == {"path": "tools/sdk", "kind": "mcp", "description": "Fixtures"}
    assert admin.call("tools/sdk/protocol") == "2026-07-28"
    assert at_once(lambda n: admin.call("tools/sdk/add", a=n, b=1), range(10)) == [
        str(n + 1) for n in range(10)
    ]


def test_line_breaks_in_arguments_do_not_split_the_message(admin):
    assert admin.post("tools/touchy/pid", b'{"list": [\r\n1,\n2\n]}').json == admin.call("tools/touchy/pid")


def test_it_gets_only_the_variables_that_are_named(admin):
    names = set(admin.call("tools/sdk/environment").split())
    assert names & {"WANTED", "UNWANTED", "XWBRIDGE_ADMIN_KEY", "BRIDGE_AUTH_TOKEN"} == {"WANTED"}


def test_f17_a_crash_is_an_unknown_outcome_and_the_server_comes_back(admin):
    reply = admin.post("tools/sdk/crash")
    assert (error_of(reply), reply.json["retryable"]) == ((503, "unavailable"), False)
    assert "outcome is unknown" in reply.json["message"]
    assert eventually(lambda: admin.post("tools/sdk/add", {"a": 1, "b": 1}).json == "2", 60)


def test_a_missing_program_is_unavailable_and_the_log_says_why(admin):
    assert error_of(admin.post("tools/absent/anything")) == (503, "unavailable")
    assert "`no-such-program` is not installed" in admin.daemon.log


def test_no_client_can_change_or_remove_one(admin):
    assert admin.post("system/registry/delete", {"path": "tools/sdk"}).status in (403, 409)
    assert admin.register("tools/sdk", "directory").status in (403, 409)


def test_its_process_ends_with_the_daemon(start_daemon):
    daemon = start_daemon(mcp_servers={"touchy": SERVERS["tools/touchy"]})
    admin = Client(daemon)
    eventually(lambda: admin.get("touchy/~help").status == 200)
    process = Path("/proc", admin.call("touchy/pid"))
    assert process.exists()
    daemon.stop()
    assert not process.exists()


def test_a_reserved_path_stops_the_start(tmp_path):
    daemon = Daemon(tmp_path, mcp_servers={"system/mine": SERVERS["tools/touchy"]})
    ended = subprocess.run(daemon.command(), env=daemon.env, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1
    assert "'system/mine': this path is reserved" in ended.stderr
