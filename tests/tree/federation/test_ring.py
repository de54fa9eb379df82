"""Three real daemons: `a` mounts `b`, which mounts `c`, which mounts `a`."""

import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.daemon import Daemon
from tests.support.federation import link, mount_tools, pages_of, paths_of
from tests.support.htbp import Client, allow, deny, error_of, ok
from tests.support.mcp import call_tool, projected
from tests.support.upstream import Upstream

LONG = "a-node-whose-name-is-too-long-for-an-mcp-tool"
LOOP = [{"path": "b/c/a", "status": "cycle"}]


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    with ExitStack() as stack:
        upstream = stack.enter_context(Upstream())
        daemons = [Daemon(tmp_path_factory.mktemp(name)) for name in "abc"]
        a, b, c = clients = [Client(stack.enter_context(daemon)) for daemon in daemons]
        for client in clients:
            client.configure(remoteAllowlist=["127.0.0.1"], searchDeadlineMs=30_000)
            mount_tools(
                client, "docs", upstream, find="Find a paper\nby its title", read="Read a paper aloud"
            )
        mount_tools(c, "secret", upstream, shred="Shred a paper")
        mount_tools(c, LONG, upstream, ping="Answer")
        mount_tools(c, "bulk", upstream, **{f"t{n:02}": "One widget" for n in range(30)})
        for parent, path, child in ((a, "b", b), (b, "c", c), (c, "a", a)):
            link(parent, path, child, allow("**"), deny("system/**"))
        yield SimpleNamespace(a=a, b=b, c=c, upstream=upstream)


def test_help_leads_through_two_hops_to_a_call(ring):
    mount = ring.a.help("b")
    assert mount["node"] == {"path": "b", "kind": "remote", "description": "Gateway b"}
    assert [child["path"] for child in mount["children"]] == ["b/c", "b/docs"]
    index = ring.a.help("b/c/docs")
    assert [cmd["path"] for cmd in index["cmds"]] == ["/b/c/docs/find", "/b/c/docs/read"]
    assert "/b/c/docs/~help?schemas=1" in index["hint"]
    assert "inputSchema" not in index["cmds"][0]
    [detail] = ring.a.help("b/c/docs/find")["cmds"]
    assert detail == ring.c.help("docs/find")["cmds"][0] | {"path": "/b/c/docs/find"}
    assert ring.a.help("b/c/docs", "?schemas=1")["cmds"][0] == detail
    assert "cmd find POST /b/c/docs/find" in ring.a.get("b/c/docs/~help", accept="text/plain").text
    assert json.loads(ring.a.call(detail["path"], n=1)["body"]) == {"n": 1}
    assert ring.a.post(detail["path"], accept=None).text.startswith("```json")
    assert error_of(ring.a.post("b/c/docs/nothing")) == (404, "not_found")
    assert error_of(ring.a.get("b/c/docs/~skill")) == (501, "unavailable")


@pytest.mark.parametrize(("method", "path"), [("POST", "b/c/a/b/docs/find"), ("GET", "b/c/a/b/~help")])
def test_a_loop_ends_at_the_first_gateway_that_would_forward_again(ring, method, path):
    reply = ring.a.request(method, path)
    assert (reply.status, reply.json["retryable"]) == (503, False)
    assert "loop" in reply.json["message"]


def test_the_hop_limit_counts_the_gateways_before_us(ring):
    assert ring.a.post("b/docs/find", **{"x-tb-via": "x, y, z"}).status == 200
    reply = ring.a.post("b/c/docs/find", **{"x-tb-via": "x, y, z"})
    assert (reply.status, reply.json["retryable"]) == (503, False)
    page = ok(ring.a.post("~search", {"query": "paper"}, **{"x-tb-via": "x,y"}))
    assert page["sources"] == [{"path": "b/c", "status": "hop_limit"}]


def flatten(outline):
    found = {outline["path"]: outline.get("truncated", False)}
    for child in outline.get("children", ()):
        found |= flatten(child)
    return found


def test_an_outline_crosses_remotes_and_stops_at_the_loop(ring):
    assert flatten(ok(ring.a.get("~tree?depth=1")))["b"] is True
    assert flatten(ok(ring.a.get("b/~tree?depth=1"))) == {"b": False, "b/c": True, "b/docs": False}
    whole = flatten(ok(ring.a.get("~tree?depth=8")))
    assert "b/c/docs" in whole
    assert [path for path, truncated in whole.items() if truncated] == ["b/c/a/b"]
    assert "b/c/docs" in flatten(ok(ring.a.get("b/c/~tree")))


def test_a_change_two_hops_away_shows_at_once(ring):
    questions = ("b/c/~help", "~tree?depth=3")
    assert not any("b/c/new" in ring.a.get(question).text for question in questions)
    ring.c.mount("new", "directory")
    assert all("b/c/new" in ring.a.get(question).text for question in questions)
    ring.c.unmount("new")


def test_search_takes_turns_between_sources_and_reports_the_loop(ring):
    best, rest = pages_of(ring.a, "paper aloud")
    assert paths_of(best) == ["docs/read", "b/docs/read", "b/c/docs/read"]
    assert [item["source"]["path"] for item in best["items"]] == ["", "b", "b/c"]
    assert paths_of(rest) == ["docs/find", "b/docs/find", "b/c/docs/find", "b/c/secret/shred"]
    assert (best["partial"], best["sources"], rest["sources"]) == (True, LOOP, LOOP)
    assert paths_of(ring.a.search("paper aloud", federation="local")) == ["docs/read"]
    assert "cursor" not in ring.a.search("paper aloud", matching="all")


def test_a_prefix_narrows_the_sources_and_full_detail_brings_schemas(ring):
    page = ring.a.search("paper", pathPrefix="b/c/docs", detail="full")
    assert page.keys() == {"items"}
    assert paths_of(page) == ["b/c/docs/find", "b/c/docs/read"]
    assert (
        page["items"][0]["tool"]
        == ring.c.search("title", detail="full", federation="local")["items"][0]["tool"]
    )


def test_cursors_repeat_and_are_void_after_a_change_two_hops_away(ring):
    pages = pages_of(ring.a, "widget", limit=7)
    assert [path for page in pages for path in paths_of(page)] == [f"b/c/bulk/t{n:02}" for n in range(30)]
    cursor = pages[0]["cursor"]
    assert re.fullmatch(r"fsc1_[\w-]{32}", cursor)

    def again(client=ring.a, **changes):
        return client.post("~search", {"query": "widget", "opts": {"limit": 7, "cursor": cursor, **changes}})

    assert ok(again()) == pages[1]
    for refused in (again(limit=8), again(ring.a.mint(allow("**"))), again(cursor=cursor[:-4] + "AAAA")):
        assert error_of(refused) == (400, "invalid_argument")
    mount_tools(ring.c, "later", ring.upstream, x="Nothing")
    assert error_of(again()) == (400, "invalid_argument")
    ring.c.unmount("later")


@pytest.mark.parametrize("pattern", ["b/c/secret", "b/c/secret/**"])
def test_a_deny_on_a_remote_node_holds_on_every_surface(ring, pattern):
    user, calls = ring.a.mint(allow("**"), deny(pattern)), len(ring.upstream.seen)
    absent = user.get("b/c/absent/~help")
    for reply in (
        user.get("b/c/secret/~help"),
        user.get("b/c/secret/shred/~help"),
        user.post("b/c/secret/shred"),
    ):
        assert (reply.status, reply.body) == (404, absent.body)
    shown = [user.help("b/c"), ok(user.get("~tree?depth=8")), pages_of(user, "paper"), list(projected(user))]
    assert "b/c/docs" in json.dumps(shown)
    assert "b/c/secret" not in json.dumps(shown)
    assert call_tool(user, "b__c__secret__shred")["error"]["code"] == -32602
    assert len(ring.upstream.seen) == calls


def test_what_is_hidden_leaves_no_cursor_status_or_truncation(ring):
    user = ring.a.mint(allow("**"), deny("b/c/a/**"), deny("b/c/bulk/*"))
    assert user.search("widget") == {"items": []}
    shallow = ring.a.mint(allow("b/**"), deny("b/c/a/*"), deny("b/docs/*"))
    assert flatten(ok(shallow.get("b/c/a/~tree"))) == {"b/c/a": False}
    assert ring.a.mint(allow("docs")).search("aloud").keys() == {"items"}


def test_reading_a_remote_does_not_allow_calling_it(ring):
    reader = ring.a.mint(allow("**", "read"))
    assert len(reader.help("b/docs")["cmds"]) == 2
    assert error_of(reader.post("b/docs/find")) == (403, "permission_denied")
    assert "b" not in [child["path"] for child in reader.help()["children"]]


def test_mcp_lists_and_calls_remote_tools(ring):
    tools = projected(ring.a)
    assert tools["b/c/docs/find"]["inputSchema"]["properties"] == {"n": {"type": "integer"}}
    for path in ("b/c/docs/find", f"b/c/{LONG}/ping"):
        result = call_tool(ring.a, tools[path]["name"], {"n": 2})["result"]
        assert json.loads(result["structuredContent"]["body"]) == {"n": 2}
    assert call_tool(ring.a, "b__c__docs__find", {"n": "two"})["error"]["code"] == -32602
    assert projected(ring.a, "?path=b/c/docs").keys() == {"b/c/docs/find", "b/c/docs/read"}
    hits = call_tool(ring.a, "tb_search", {"query": "shred"})["result"]["structuredContent"]
    assert paths_of(hits) == ["b/c/secret/shred"]
    called = call_tool(ring.a, "tb_call", {"path": "b/c/docs", "tool": "read"}, "?mode=search")["result"]
    assert called["structuredContent"]["target"] == "/echo"


def test_a_parent_that_takes_one_hit_at_a_time_gets_snapshots_it_can_confirm(ring):
    def ask(cursor=None, via="parent", **headers):
        options = {"limit": 1, "detail": "compact", "federation": "recursive", "matching": "best"}
        body = {"query": "paper", "opts": options | ({"cursor": cursor} if cursor else {})}
        return ring.b.post("~search", body, **{"x-tb-via": via, "x-tb-search-want-snapshot": "1", **headers})

    assert "search:federated" in ok(ring.b.get("~describe"))["capabilities"]
    pages = [ok(ask())]
    while "cursor" in pages[-1]:
        pages.append(ok(ask(pages[-1]["cursor"])))
    assert [len(page["items"]) for page in pages] == [1] * 7
    assert ok(ask(pages[-1]["snapshot"], **{"x-tb-search-validate-snapshot": "1"})) == {"items": []}
    mount_tools(ring.b, "later", ring.upstream, x="Nothing")
    assert ask(pages[-1]["snapshot"], **{"x-tb-search-validate-snapshot": "1"}).status == 400
    ring.b.unmount("later")

    for header in ("x-tb-search-source-budget", "x-tb-search-remaining-ms"):
        assert ok(ask(**{header: "1"}))["sources"] == [{"path": "c", "status": "budget_exhausted"}]
    assert "环" in ask(via=ok(ring.b.get("healthz"))["instanceId"]).json["message"]
    too_far = ask(via="w, x, y, z").json["message"]
    assert "跳数" in too_far
    assert "环" not in too_far
