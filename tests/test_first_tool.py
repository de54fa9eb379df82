"""Runs the commands of docs/first-tool.md, and connects a real client with the file that they write."""

import json
import os
import re
import subprocess
from itertools import takewhile
from pathlib import Path

import pytest

from tests.support import ROOT, free_port
from tests.support.daemon import TWISTD
from tests.support.mcp import HERE, NODE, PEERS

pytestmark = pytest.mark.programs


def test_the_page_leads_to_a_connected_client(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/first-tool.md").read_text(), re.DOTALL)
    page = "".join(blocks).replace("8787", str(free_port()))
    script = f"trap 'kill %1; wait' EXIT\n{page}\necho; echo READY; read"
    (tmp_path / "node_modules").symlink_to(PEERS.parent)  # So that npx has nothing to fetch.
    env = {
        "PATH": f"{Path(TWISTD).parent}:{NODE.parent}:{os.defpath}",
        "HOME": str(tmp_path),
    }
    (tmp_path / ".npmrc").write_text("offline=true\nupdate-notifier=false\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["bash", "-ec", script], cwd=tmp_path, env=env, **pipes) as shell:
        try:
            shown = "".join(takewhile(lambda line: line != "READY\n", shell.stdout))
            for expected in ("get-sum", "The sum of 2 and 3 is 5.", '"not_found"', "Refused", "Echo: hello"):
                assert expected in shown

            server = json.loads((tmp_path / ".mcp.json").read_text())["mcpServers"]["bridge"]
            key = server["headers"]["Authorization"].removeprefix("Bearer ")
            client = [NODE, HERE / "client.cjs", "auto", server["url"], key]
            call = ["tools__demo__echo", '{"message": "hi"}']
            seen = json.loads(subprocess.check_output(client + call, env={"NODE_PATH": PEERS.parent}))
        finally:
            shell.stdin.close()
    assert seen["result"]["content"] == [{"type": "text", "text": "Echo: hi"}]
    assert "tools__demo__get-sum" in seen["tools"]
    assert not [name for name in seen["tools"] if name.startswith("system") or "get-env" in name]
