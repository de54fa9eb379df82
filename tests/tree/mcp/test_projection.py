"""What `/~mcp` lists and calls."""

import json
import re
import threading

import pytest

from tests.support import free_port
from tests.support.htbp import allow, deny, error_of, ok
from tests.support.mcp import at_once, call_tool, events, projected, rpc
from tests.support.mcp.scripted import echo, text
from tests.support.upstream import Upstream

TEXT_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
SEARCH_MODE = "?mode=search"


def listed(client, query=""):
    return [tool["name"] for tool in ok(rpc(client, "tools/list", query=query))["result"]["tools"]]


def result_of(client, name, query="", /, **arguments):
    return call_tool(client, name, arguments, query)["result"]


def test_a_tool_keeps_its_schema_and_annotations(admin, path, scripted):
    annotations = {"destructiveHint": False, "openWorldHint": False, "idempotentHint": "perhaps"}
    definitions = {"echo": {"title": "Echo", "inputSchema": TEXT_SCHEMA, "annotations": annotations}}
    admin.mount(path, "mcp", url=scripted(definitions=definitions).url)
    reader = admin.mint(allow(path))
    assert listed(reader) == [f"{path}__echo", "tb_help", "tb_list_nodes", "tb_search"]
    assert projected(reader)[f"{path}/echo"] == {
        "name": f"{path}__echo",
        "description": f"Scripted echo\n\nHTBP /{path}/echo",
        "inputSchema": TEXT_SCHEMA,
        "annotations": {"title": "Echo", "destructiveHint": False, "openWorldHint": False},
        "_meta": {"io.tool-bridge/path": path, "io.tool-bridge/command": "echo"},
    }


def test_a_schema_that_clients_would_choke_on_is_mended(admin, path, scripted):
    odd = {"properties": {"any": True}, "required": True, "description": "Odd"}
    definitions = {"odd": {"inputSchema": odd}, "none": {"inputSchema": None}}
    admin.mount(path, "mcp", url=scripted({"odd": echo, "none": echo}, definitions=definitions).url)
    assert [tool["inputSchema"] for tool in projected(admin, f"?path={path}").values()] == [
        {"type": "object"},
        {"type": "object", "properties": {"any": {}}, "description": "Odd"},
    ]


def test_an_upstream_result_passes_through_whole(admin, path, scripted):
    whole = {
        "content": [
            {"type": "image", "data": "AAAA", "mimeType": "image/png", "annotations": {"priority": 1}}
        ],
        "structuredContent": {"id": 2**70, "nothing": None},
        "isError": True,
        "_meta": {"example.com/trace": "t1"},
    }
    admin.mount(path, "mcp", url=scripted({"run": lambda *_: whole}).url)
    assert result_of(admin, f"{path}__run") == whole


def test_a_legacy_client_gets_a_bare_structured_list_as_text(admin, path, scripted):
    admin.mount(path, "mcp", url=scripted({"run": lambda *_: {"structuredContent": [1]}}).url)
    result = result_of(admin, f"{path}__run")
    assert (result.keys(), json.loads(result["content"][0]["text"])) == ({"content"}, [1])


def test_other_values_become_text_and_errors_become_results(admin):
    status = result_of(admin, "system__status__get")
    assert (
        json.loads(status["content"][0]["text"])
        == status["structuredContent"]
        == admin.call("system/status/get")
    )
    missing = result_of(admin, "system__sk__get", id="none")
    assert (missing["isError"], missing["structuredContent"]["code"]) == (True, "not_found")


def test_arguments_that_fail_the_schema_never_leave(admin, path, scripted):
    server = scripted(definitions={"echo": {"inputSchema": TEXT_SCHEMA}})
    admin.mount(path, "mcp", url=server.url)
    error = call_tool(admin, f"{path}__echo", {"text": 7})["error"]
    assert (error["code"], "text: 7 is not" in error["message"]) == (-32602, True)
    assert not server.heard("tools/call")


def test_checking_a_schema_fetches_nothing_and_takes_no_time(admin, path, scripted):
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {}}
    with Upstream() as elsewhere:
        schemas = {
            "remote": {"$ref": elsewhere.url},
            "dialect": {"$schema": elsewhere.url},
            "doubling": {"$ref": "#/$defs/d0", "$defs": doubling},
            "backtracking": {"properties": {"text": {"pattern": "^(?=a)(a+)+$"}}},
            "huge": {"properties": {"text": {"pattern": "(.{100}){50}"}}},
            "many": {"properties": {"text": {"allOf": [{"pattern": "b"}] * 17}}},
        }
        definitions = {name: {"inputSchema": schema} for name, schema in schemas.items()}
        admin.mount(path, "mcp", url=scripted(dict.fromkeys(schemas, echo), definitions=definitions).url)
        for name in schemas:
            assert result_of(admin, f"{path}__{name}", text="a" * 60 + "!") == text("a" * 60 + "!")
        assert not elsewhere.seen


def test_large_arguments_for_a_large_schema_are_left_to_the_tool(admin, path, scripted):
    schema = {"properties": {"list": {"allOf": [{"items": {"minimum": 1}}] * 2000}}}
    admin.mount(path, "mcp", url=scripted(definitions={"echo": {"inputSchema": schema}}).url)
    assert "error" in call_tool(admin, f"{path}__echo", {"list": [0]})
    assert result_of(admin, f"{path}__echo", list=[0] * 10_000) == text("")


def test_f11_callers_with_the_same_id_and_token_get_only_their_own(admin, path, scripted):
    both = threading.Barrier(2, timeout=60)

    def work(exchange, arguments):
        both.wait()
        exchange.progress(arguments["text"])
        both.wait()
        return text(arguments["text"])

    server = scripted({"work": work})
    admin.mount(path, "mcp", url=server.url)
    callers = {name: admin.mint(allow("**"), owner=name) for name in ("ann", "bob")}

    def call(name):
        params = {"name": f"{path}__work", "arguments": {"text": name}, "_meta": {"progressToken": "mine"}}
        return events(rpc(callers[name], "tools/call", params))

    for name, (progress, answer) in zip(callers, at_once(call, callers), strict=True):
        assert progress["params"] == {"progressToken": "mine", "progress": 1, "message": name}
        assert (answer["id"], answer["result"]) == (1, text(name))
    sent = [message for _, message in server.heard("tools/call")]
    assert len({m["id"] for m in sent}) == len({m["params"]["_meta"]["progressToken"] for m in sent}) == 2


def test_f13_broken_upstreams_hold_nothing_up(admin, scripted):
    silent = scripted()
    admin.mount("healthy", "mcp", url=scripted().url)
    admin.mount("refusing", "mcp", url=f"http://127.0.0.1:{free_port()}/mcp")
    admin.mount("silent", "mcp", url=silent.url)
    silent.fault = lambda exchange: silent.ended.wait() and exchange.drop()
    admin.daemon.restart()

    reader = admin.mint(*map(allow, ("healthy", "refusing", "silent")))
    assert list(projected(reader)) == ["healthy/echo"]
    assert [hit["path"] for hit in reader.search("echo")["items"]] == ["healthy"]
    assert reader.call("healthy/echo", text="fine") == "fine"
    assert error_of(reader.post("refusing/echo")) == (503, "unavailable")
    silent.ended.set()  # The deadline that would end this wait is in tests/wire/mcp/test_sessions.py.
    assert result_of(reader, "silent__echo")["structuredContent"]["code"] == "unavailable"


def test_f15_awkward_names_are_safe_distinct_and_stable(admin, scripted):
    bystander, long = scripted(), "/".join(["segment09"] * 9)
    awkward = ["a.b", "a_b", "a__b", "a-b", "发送邮件", "删除邮件"]
    for node in ("mail", long):
        tools = {name: lambda *_, said=f"{node}/{name}": text(said) for name in awkward}
        admin.mount(node, "mcp", url=scripted(tools).url)
    admin.mount("bystander", "mcp", url=bystander.url)
    named = {tool["name"]: at for at, tool in projected(admin).items() if at.startswith(("mail", long))}
    assert len(named) == 2 * len(awkward)

    admin.daemon.restart()
    bystander.received.clear()
    for name, command in named.items():
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,48}", name)
        assert result_of(admin, name) == text(command)
    assert not bystander.received


def test_f16_a_denied_tool_is_denied_everywhere(admin, path, scripted):
    server = scripted({"keep": echo, "wipe": echo, "wipe.all": echo})
    admin.mount(path, "mcp", url=server.url)
    user = admin.mint(allow(path), deny(f"{path}/wipe"), deny(f"{path}/wipe.all"))
    tagged = projected(admin)[f"{path}/wipe.all"]["name"]

    shown = [
        user.help(path),
        ok(user.get("~tree")),
        user.search("scripted wipe"),
        projected(user),
        result_of(user, "tb_help", path=path),
        result_of(user, "tb_search", query="scripted wipe"),
    ]
    assert "wipe" not in json.dumps(shown)
    assert user.post(f"{path}/wipe").status == user.get(f"{path}/wipe/~help").status == 404
    for name in (f"{path}__wipe", tagged, f"{path}__absent"):
        assert call_tool(user, name)["error"] == {"code": -32602, "message": f"Unknown tool: {name}"}
    assert result_of(user, "tb_call", SEARCH_MODE, path=path, tool="wipe")["isError"]
    assert not server.heard("tools/call")
    assert result_of(user, f"{path}__keep", text="kept") == text("kept")


def test_a_listing_follows_changes_to_the_tree_and_the_key(admin, path, scripted):
    user = admin.mint(allow(f"{path}/**"))
    assert projected(user) == {}
    admin.mount(path, "mcp", url=scripted().url, virtualize={"rename": {"echo": "say"}})
    assert list(projected(user)) == [f"{path}/say"]
    admin.call("system/sk/update", id=user.key_id, patch={"scopes": []})
    assert projected(user) == {}


def test_a_path_narrows_the_tools_and_shortens_their_names(admin, path, scripted):
    for node in (f"{path}/in", f"{path}/in/deeper", f"{path}/inside"):
        admin.mount(node, "mcp", url=scripted().url)
    query = f"?path={path}/in"
    assert [tool["name"] for tool in projected(admin, query).values()] == ["deeper__echo", "echo"]
    assert result_of(admin, "echo", query, text="short") == text("short")
    assert "error" in call_tool(admin, f"{path}__inside__echo", query=query)


def test_the_control_tools_answer_as_their_routes_do(admin, path, scripted):
    admin.mount(path, "mcp", url=scripted().url)
    user = admin.mint(allow(path))
    assert result_of(user, "tb_help", path=path, tool="echo")["structuredContent"] == user.help(
        f"{path}/echo"
    )
    assert result_of(user, "tb_help", format="dsl") == text(user.get("~help", accept="text/plain").text)
    assert result_of(user, "tb_list_nodes", depth=1)["structuredContent"] == ok(user.get("~tree?depth=1"))
    assert result_of(user, "tb_search", query="echo", limit=1)["structuredContent"] == user.search(
        "echo", limit=1
    )
    assert call_tool(user, "tb_help", {"node": path})["error"]["code"] == -32602


def test_the_search_mode_reaches_any_tool_through_four(admin, path, scripted):
    server = scripted({"translate": echo}, definitions={"translate": {"inputSchema": TEXT_SCHEMA}})
    admin.mount(path, "mcp", url=server.url)
    assert listed(admin, SEARCH_MODE) == ["tb_call", "tb_help", "tb_list_nodes", "tb_search"]
    [hit] = result_of(admin, "tb_search", SEARCH_MODE, query="translate")["structuredContent"]["items"]
    found = {"path": hit["path"], "tool": hit["tool"]["name"]}
    assert result_of(admin, "tb_call", SEARCH_MODE, **found, arguments={"text": "hi"}) == text("hi")
    assert (
        '"text" is a required'
        in result_of(admin, "tb_call", SEARCH_MODE, **found)["structuredContent"]["message"]
    )


@pytest.mark.parametrize("query", ["?mode=all", "?path=a//b", "?path=a&mode=search", "?paht=a"])
def test_a_mistyped_url_is_refused(admin, query):
    assert error_of(rpc(admin, "tools/list", query=query)) == (400, "invalid_argument")
