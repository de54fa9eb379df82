"""The protocol's reference server, mounted over HTTP and run over stdio."""

import pytest

from tests.support import eventually
from tests.support.daemon import Daemon
from tests.support.htbp import Client, allow
from tests.support.mcp import EVERYTHING, at_once, call_tool, events, rpc, serving

pytestmark = pytest.mark.programs


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    directory = tmp_path_factory.mktemp("daemon")
    daemon = Daemon(directory, mcp_servers={"stdio": {"command": [*EVERYTHING, "stdio"]}})
    with serving([*EVERYTHING, "streamableHttp"], directory) as url, daemon:
        client = Client(daemon)
        client.mount("http", "mcp", url=url)
        eventually(lambda: client.get("stdio/~help").status == 200, 90)
        yield client


@pytest.fixture(params=["http", "stdio"])
def node(request):
    return request.param


def test_its_tools_are_described_found_and_called(admin, node):
    [described] = admin.help(f"{node}/get-sum")["cmds"]
    assert (described["effect"], described["inputSchema"]["required"]) == ("read", ["a", "b"])
    assert admin.search("sum numbers", pathPrefix=node)["items"][0]["tool"]["name"] == "get-sum"
    assert at_once(lambda n: admin.call(f"{node}/echo", message=f"号{n}"), range(8)) == [
        f"Echo: 号{n}" for n in range(8)
    ]


def test_images_and_structured_content_pass_through(admin, node):
    assert "image" in [block["type"] for block in admin.call(f"{node}/get-tiny-image")]
    result = call_tool(admin, f"{node}__get-structured-content", {"location": "Chicago"})["result"]
    assert result["structuredContent"].keys() == {"temperature", "conditions", "humidity"}


def test_f11_each_caller_gets_its_own_progress(admin, node):
    def run(steps):
        name, arguments = f"{node}__trigger-long-running-operation", {"duration": 0.3, "steps": steps}
        params = {"name": name, "arguments": arguments, "_meta": {"progressToken": 1}}
        *progress, answer = events(rpc(admin, "tools/call", params))
        assert f"Steps: {steps}" in answer["result"]["content"][0]["text"]
        return [event["params"]["total"] for event in progress]

    assert at_once(run, [2, 3]) == [[2, 2], [3, 3, 3]]


def test_state_kept_under_a_session_stays_with_its_owner(admin):
    ann, bob = (admin.mint(allow("http"), owner=owner) for owner in ("ann", "bob"))
    said = [client.call("http/toggle-simulated-logging").split()[0] for client in (ann, bob, ann, bob)]
    assert said == ["Started", "Started", "Stopped", "Stopped"]
