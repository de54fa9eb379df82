"""The rules of each era, on the wire."""

from http.client import IncompleteRead

import pytest

from tests.support import eventually
from tests.support.htbp import Client, allow, ok
from tests.support.mcp import BOTH, rpc

MODERN = "2026-07-28"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
META = {VERSION_KEY: MODERN, "io.modelcontextprotocol/clientCapabilities": {}}


def modern_headers(method, params):
    named = {"Mcp-Name": params["name"]} if "name" in params else {}
    return {"MCP-Protocol-Version": MODERN, "Mcp-Method": method, **named}


def modern(client, method, params=None, headers=None):
    params = {"_meta": META, **(params or {})}
    return rpc(client, method, params, **modern_headers(method, params) | (headers or {}))


def open_call(client, name):
    """A modern call whose first progress event has been read."""
    params = {"name": name, "_meta": META | {"progressToken": 1}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"Accept": BOTH, **modern_headers("tools/call", params)}
    response = client.daemon.open("POST", "/~mcp", request, key=client.key, headers=headers)
    assert response.readline() == b"event: message\n"
    return response


@pytest.mark.parametrize(("offered", "agreed"), [("2025-03-26", "2025-03-26"), ("2099-01-01", "2025-11-25")])
def test_initialize_agrees_on_a_version_and_opens_no_session(admin, offered, agreed):
    reply = rpc(admin, "initialize", {"protocolVersion": offered})
    result = ok(reply)["result"]
    assert (result["protocolVersion"], result["capabilities"]) == (agreed, {"tools": {}})
    assert "Mcp-Session-Id" not in reply.headers


def test_what_is_not_a_request(admin):
    notified = admin.post("~mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert (notified.status, notified.body) == (202, b"")
    assert [admin.request(method, "~mcp").status for method in ("GET", "DELETE")] == [405, 405]
    for body, code in ((b"{", -32700), (b"[]", -32600)):
        reply = admin.post("~mcp", body)
        assert (reply.status, reply.json["error"]["code"]) == (400, code)


def test_it_takes_a_key_and_a_known_origin(admin):
    assert rpc(Client(admin.daemon, key=None), "tools/list").status == 401
    assert rpc(admin, "tools/list", Origin="https://example.com").status == 403


@pytest.mark.parametrize("method", ["server/discover", "tools/list"])
def test_a_modern_listing_is_private(admin, method):
    result = ok(modern(admin, method))["result"]
    assert (result["resultType"], result["cacheScope"]) == ("complete", "private")
    assert result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "xwbridge"


@pytest.mark.parametrize(
    ("method", "params", "headers", "status", "code"),
    [
        ("tools/list", {"_meta": {}}, {"Mcp-Method": "other"}, 400, -32602),
        ("tools/list", {}, {"Mcp-Method": "other"}, 400, -32020),
        ("tools/list", {}, {"MCP-Protocol-Version": "2099-01-01"}, 400, -32020),
        (
            "tools/list",
            {"_meta": META | {VERSION_KEY: "2099"}},
            {"MCP-Protocol-Version": "2099"},
            400,
            -32022,
        ),
        ("tools/call", {"name": "tb_help"}, {"Mcp-Name": "tb_search"}, 400, -32020),
        ("tools/call", {"name": "文"}, {"Mcp-Name": "=?base64?5paH?="}, 200, -32602),
        ("ping", {}, {}, 404, -32601),
    ],
)
def test_a_modern_request_is_checked_in_order(admin, method, params, headers, status, code):
    reply = modern(admin, method, params, headers)
    assert (reply.status, reply.json["error"]["code"]) == (status, code)


def test_a_marked_argument_must_match_its_header(admin, path, scripted):
    schema = {"type": "object", "properties": {"text": {"type": "string", "x-mcp-header": "Text"}}}
    admin.mount(path, "mcp", url=scripted(definitions={"echo": {"inputSchema": schema}}).url)
    params = {"name": f"{path}__echo", "arguments": {"text": "eu"}}
    sent = [{"Mcp-Param-Text": "eu"}, {"Mcp-Param-Text": "us"}, {}]
    assert [modern(admin, "tools/call", params, headers).status for headers in sent] == [200, 400, 400]


@pytest.fixture
def endless(admin, path, scripted):
    def work(exchange, arguments):
        exchange.progress("begun")
        server.ended.wait()

    server = scripted({"work": work}, stateful=True)
    admin.mount(path, "mcp", url=server.url)
    return server


def test_a_modern_client_that_hangs_up_cancels_the_call(admin, path, endless):
    open_call(admin, f"{path}__work").close()
    [(_, notice)] = eventually(lambda: endless.heard("notifications/cancelled"))
    assert notice["params"]["requestId"] == endless.heard("tools/call")[0][1]["id"]


def test_disabling_a_key_ends_its_stream(admin, path, endless):
    user = admin.mint(allow(path))
    with open_call(user, f"{path}__work") as response:
        admin.call("system/sk/update", id=user.key_id, patch={"disabled": True})
        with pytest.raises((ConnectionError, IncompleteRead)):
            response.read()


def test_a_key_that_ends_before_the_first_progress_gets_no_stream(admin, path, scripted):
    user = admin.mint(allow(path))

    def work(exchange, arguments):
        admin.call("system/sk/delete", id=user.key_id)
        exchange.progress("begun")
        server.ended.wait()

    server = scripted({"work": work}, stateful=True)
    admin.mount(path, "mcp", url=server.url)
    with pytest.raises(ConnectionError):
        open_call(user, f"{path}__work")
    eventually(lambda: server.heard("notifications/cancelled"))
    assert "Traceback" not in admin.daemon.log
