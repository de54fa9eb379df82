"""The protocol's conformance suite: `/~mcp` as its server, and a mount as its client, in both eras."""

import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.mcp import HERE, NODE, PEERS, SDK_SERVER, serving

pytestmark = pytest.mark.programs

ERAS = ["2025-11-25", "2026-07-28"]


class KeyAdder(BaseHTTPRequestHandler):
    """The suite cannot send a key, and it calls its fixtures by their bare names."""

    def forward(self):
        admin = self.server.admin
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {**self.headers, "Authorization": f"Bearer {admin.key}"}
        with admin.daemon.open(
            self.command, "/~mcp?path=fixtures", body, key=None, headers=headers
        ) as response:
            self.send_response(response.status)
            self.send_header("Content-Type", response.headers.get("Content-Type", "text/plain"))
            self.end_headers()
            self.wfile.write(response.read())

    do_GET = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url(admin, tmp_path_factory):
    with (
        serving(SDK_SERVER, tmp_path_factory.mktemp("server")) as upstream,
        ThreadingHTTPServer(("127.0.0.1", 0), KeyAdder) as proxy,
    ):
        admin.mount("fixtures", "mcp", url=upstream)
        admin.help("fixtures")
        proxy.admin = admin
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}/mcp"
        proxy.shutdown()


def run_suite(directory, era, *arguments, **env):
    """It fails on a failure that the baseline does not list, and on a listed one that passes."""
    baseline = Path(__file__).with_name(f"conformance-{era}.yml")
    options = ["--requirements", era, "--expected-failures", baseline]
    command = [NODE, PEERS / "conformance/dist/index.js", *arguments, *options]
    ended = subprocess.run(
        command, cwd=directory, env={"HOME": directory, **env}, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout[-8000:] + ended.stderr[-2000:]


@pytest.mark.parametrize("era", ERAS)
def test_as_a_server(url, tmp_path, era):
    run_suite(tmp_path, era, "server", "--url", url)


@pytest.mark.parametrize("era", ERAS)
def test_as_a_client(admin, tmp_path, era):
    client = shlex.join([sys.executable, "-IS", str(HERE / "conformance_client.py")])
    arguments = "client", "--command", client, "--timeout", "120000"
    run_suite(tmp_path, era, *arguments, GATEWAY=admin.daemon.url, GATEWAY_KEY=admin.key)
