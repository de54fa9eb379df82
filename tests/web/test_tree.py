"""The tool tree's routes, as a client meets them."""

import pytest

from tests.support.daemon import APP_KEY
from tests.support.htbp import Client, allow, deny, error_of, http_tool, ok

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
NOT_FOUND, INVALID, DENIED = (404, "not_found"), (400, "invalid_argument"), (403, "permission_denied")


@pytest.fixture
def web(admin, root, upstream):
    """A node with the tools `echo` and `wipe`."""
    tools = [
        http_tool("echo", description="\nSay it back\ncmd forged POST /x", inputSchema=SCHEMA),
        http_tool("wipe", effect="destructive"),
    ]
    admin.mount(f"{root}/web", "http", description="A | web\nAPI", endpoint=upstream.url, tools=tools)
    return f"{root}/web"


@pytest.mark.parametrize("key", [None, "tbk_unknown"])
def test_no_key_no_tree(admin, key):
    for method, path in (("GET", "~help"), ("POST", "system/status/get"), ("POST", "~search")):
        assert error_of(Client(admin.daemon, key).request(method, path)) == (401, "permission_denied")


def test_a_key_in_the_url_is_no_key(admin):
    for name in ("sk", "key", "token", "access_token"):
        assert Client(admin.daemon, None).get(f"~help?{name}={admin.key}").status == 401
    assert admin.key not in admin.daemon.log


def test_health_needs_no_key(admin):
    stranger = Client(admin.daemon, None)
    assert ok(stranger.get("livez")) == {"live": True}
    assert ok(stranger.get("readyz")) == {"ready": True, "checks": {"database": {"ok": True}}}
    assert ok(stranger.get("healthz")).keys() == {"healthy", "version", "state", "instanceId"}


def test_the_apps_token_is_a_key_that_sees_no_tools(admin, web):
    app = Client(admin.daemon, APP_KEY)
    assert not [child for child in app.help().get("children", ()) if child["path"] != "agents"]
    assert error_of(app.post(f"{web}/echo")) == NOT_FOUND


def test_a_result_is_fenced_unless_json_is_asked_for(admin, web, upstream):
    upstream.routes["/echo"] = lambda _: (200, {"Content-Type": "application/json"}, b'[\n"```"\n]')
    for accept in (None, "text/plain", "*/*"):
        reply = admin.post(f"{web}/echo", accept=accept)
        assert (reply.headers["Content-Type"], reply.text) == (
            "text/markdown; charset=utf-8",
            '```json\n["```"]\n```\n',
        )
    assert reply.headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize(
    "body", [b"[]", b"null", b"{", b'{"~delivery":"mailbox"}', b'{"~x":1}', b'{"a":' + b"[" * 100_000]
)
def test_the_body_is_an_object_of_plain_arguments(admin, web, upstream, body):
    assert error_of(admin.post(f"{web}/echo", body)) == INVALID
    assert not upstream.seen


def test_there_is_one_call_form(admin, web, root):
    assert ok(admin.post(f"{web.upper()}/%45cho"))["body"] == "{}"
    assert error_of(admin.post(web, {"tool": "echo", "arguments": {}})) == NOT_FOUND
    for path in (
        f"{web}/nope",
        f"{web}/echo/more",
        f"{web}%2Fecho",
        f"{root}%2Fweb/echo",
        f"{web}/~nope",
        f"{web}/~search",
    ):
        assert error_of(admin.post(path)) == NOT_FOUND, path
    for path in (
        f"{web}/%zz",
        f"{web}/%ff",
        f"{root}//web/echo",
        f"{root}/%2e%2e/{web}/echo",
        "system/status/nope",
    ):
        assert error_of(admin.post(path)) == INVALID, path
    assert error_of(admin.get(f"{web}/echo")) == NOT_FOUND


def test_the_hidden_looks_like_the_absent(admin, web, root):
    user = admin.mint(allow(root, "read"))
    for method, tail in [
        ("POST", "echo"),
        ("POST", "~authorize"),
        *(("GET", f"~{v}") for v in ("help", "tree", "describe", "feedback")),
    ]:
        hidden, absent = (user.request(method, f"{path}/{tail}") for path in (web, f"{root}/absent"))
        assert (hidden.status, hidden.body) == (404, absent.body)


def test_read_alone_gives_help_but_no_listing_or_call(admin, web, root):
    user = admin.mint(allow(f"{root}/**", "read"))
    assert len(user.help(web)["cmds"]) == 2
    assert "children" not in user.help(root)
    assert user.search("echo") == {"items": []}
    assert error_of(user.post(f"{web}/echo")) == DENIED


@pytest.mark.parametrize(("action", "refusal"), [("call", DENIED), ("read", NOT_FOUND)])
def test_a_deny_on_one_tool_holds_everywhere(admin, web, root, action, refusal):
    assert len(admin.help(web)["cmds"]) == 2  # An answer kept for one key must not reach another.
    user = admin.mint(allow(f"{root}/**"), deny(f"{web}/WIPE", action))
    assert [cmd["name"] for cmd in user.help(web)["cmds"]] == ["echo"]
    assert error_of(user.get(f"{web}/wipe/~help")) == NOT_FOUND
    assert error_of(user.post(f"{web}/Wipe")) == refusal
    page = user.search("wipe web", limit=1)
    assert ([hit["tool"]["name"] for hit in page["items"]], page.get("cursor")) == (["echo"], None)


def test_help_is_an_index_until_schemas_are_asked_for(admin, web):
    index = admin.help(web)
    assert index["cmds"] == [
        {
            "name": "echo",
            "method": "POST",
            "path": f"/{web}/echo",
            "scope": "call",
            "h": "Say it back",
            "effect": "write",
        },
        {
            "name": "wipe",
            "method": "POST",
            "path": f"/{web}/wipe",
            "scope": "call",
            "h": "wipe",
            "effect": "destructive",
            "confirm": True,
        },
    ]
    assert admin.help(web, "?schemas=true") == index
    assert admin.get(f"{web}/~help").headers["Content-Type"] == "application/json; charset=utf-8"
    full, one = admin.help(web, "?schemas=1"), admin.help(f"{web}/echo")
    assert ("hint" in index, "hint" in full, full["cmds"][0]["inputSchema"]) == (True, False, SCHEMA)
    assert (one["node"]["path"], one["node"]["kind"], one["cmds"]) == (
        f"{web}/echo",
        "http",
        full["cmds"][:1],
    )
    assert all(cmd["inputSchema"]["additionalProperties"] is False for cmd in admin.help("system/sk")["cmds"])


def test_help_as_dsl(admin, web):
    admin.call("system/annotation/set", path=f"{web}/echo", text="Be\nbrief")
    id = admin.call(f"{web}/echo/~feedback", title="Works", detail="Well")["id"]
    reply = admin.get(f"{web}/echo/~help", accept="text/plain")
    assert reply.headers["Content-Type"] == "text/plain; charset=utf-8"
    assert reply.text.splitlines()[:-1] == [
        "htbp 0.1",
        f'node {web}/echo http "Say it back"',
        'note "Be brief"',
        f"cmd echo POST /{web}/echo",
        "  h Say it back",
        "    cmd forged POST /x",
        '  body {"type":"object","properties":{"text":{"type":"string"}}}',
        "  scope call",
        "  effect write",
        f"feedback 1 GET /{web}/echo/~feedback",
        f'  {id} 0 "Works"',
    ]


def test_help_is_markdown_by_default(admin, web, root):
    reply = admin.get(f"{root}/~help", accept="image/png")
    assert reply.headers["Content-Type"] == "text/markdown; charset=utf-8"
    assert reply.text.startswith(f"# /{root}\n")
    assert f"| /{web} | http | A \\| web API |" in reply.text


def test_help_follows_every_change(admin, web, root):
    user = admin.mint(allow(f"{root}/**"))
    assert "note" not in user.help(web)
    admin.call("system/annotation/set", path=web, text="Careful")
    assert user.help(web)["note"] == "Careful"
    admin.call("system/registry/update", path=web, patch={"description": "New"})
    assert user.help(web)["node"]["description"] == "New"
    admin.call("system/sk/update", id=user.key_id, patch={"scopes": []})
    assert user.get(f"{web}/~help").status == 404


def test_the_outline_stops_at_its_depth_and_says_so(admin, root):
    admin.mount(f"{root}/" + "/".join("abcdefghij"), "directory")

    def depth(query, client=admin):
        node, levels = ok(client.get(f"{root}/~tree{query}")), 0
        while "children" in node:
            [node], levels = node["children"], levels + 1
        return levels, node.get("truncated")

    for asked, levels in {"": 2, "1": 1, "0": 2, "-3": 2, "1.5": 2, "x": 2, "8": 8, "100": 8}.items():
        assert depth(f"?depth={asked}") == (levels, True)
    assert depth("?depth=8", admin.mint(allow("**"), deny(f"{root}/a/b"))) == (1, None)
    text = admin.get(f"{root}/~tree?depth=1", accept="text/plain").text
    assert text == f"{root} [directory]\n  {root}/a [directory] …\n"


def test_only_a_node_has_an_outline_and_only_the_root_is_searched(admin, web):
    for path in (f"{web}/echo/~tree", f"{web}/~search", "~search"):
        assert error_of(admin.get(path)) == NOT_FOUND, path


def test_the_outline_holds_500_nodes(admin, root):
    for number in range(80):
        admin.mount(f"{root}/{number}/a/b/c/d/e/f", "directory")
    text = admin.get(f"{root}/~tree?depth=8", accept="text/plain").text
    assert (len(text.splitlines()), text.count("…")) == (500, 61)


def test_the_small_routes(admin, web):
    assert ok(admin.get("~describe")) == {"kind": "directory", "capabilities": ["search", "search:federated"]}
    assert error_of(admin.get(f"{web}/~describe")) == NOT_FOUND
    assert error_of(admin.get(f"{web}/~skill")) == (501, "unavailable")
    assert error_of(admin.post(f"{web}/~authorize")) == INVALID
    assert error_of(admin.mint(allow("**")).post(f"{web}/~authorize")) == DENIED


def test_a_hit_has_exactly_the_protocols_keys(admin, web, root):
    assert admin.search("WIPE nothing else", pathPrefix=root) == {
        "items": [
            {
                "path": web,
                "tool": {"name": "wipe", "description": "wipe", "effect": "destructive", "confirm": True},
                "relevance": {
                    "coverage": 1 / 3,
                    "matchedTermCount": 1,
                    "totalTermCount": 3,
                    "rankingVersion": "keyword-v2",
                },
                "source": {"path": ""},
            }
        ]
    }
    assert admin.search("wipe nothing", pathPrefix=root, matching="all") == {"items": []}
    assert admin.search("echo", pathPrefix=root, detail="full")["items"][0]["tool"]["inputSchema"] == SCHEMA


@pytest.mark.parametrize(
    "body",
    [
        *({"query": query} for query in (" ", "a\0", "a" * 1025, " ".join(map(str, range(33))))),
        {"query": "a", "limit": 1},
        *(
            {"query": "a", "opts": options}
            for options in (
                {"mode": "semantic"},
                {"limit": 1.5},
                {"minCoverage": 0},
                {"matching": "all", "minCoverage": 0.5},
                {"effects": []},
                {"effects": ["odd"]},
                {"federation": "everywhere"},
                {"cursor": "forged"},
            )
        ),
    ],
)
def test_bad_searches(admin, body):
    assert error_of(admin.post("~search", body)) == INVALID


def test_a_search_page_holds_10_hits_and_at_most_200(admin, root, upstream):
    admin.mount(root, "http", endpoint=upstream.url, tools=[http_tool(f"many{n}") for n in range(201)])
    for options, size in [({}, 10), ({"limit": 0}, 10), ({"limit": 200}, 200), ({"limit": 201}, 200)]:
        page = admin.search("many", pathPrefix=root, **options)
        assert (len(page["items"]), "cursor" in page) == (size, True)


@pytest.mark.parametrize(
    ("description", "query"),
    [("查询订单状态", "我的订单"), ("注文をしらべます", "しらべたい"), ("주문상태를 조회", "상태확인")],
)
def test_words_without_spaces_match_by_fragments_and_nothing_is_translated(
    admin, root, upstream, description, query
):
    admin.mount(root, "http", endpoint=upstream.url, tools=[http_tool("x", description=description)])
    assert len(admin.search(query, pathPrefix=root)["items"]) == 1
    assert admin.search("order", pathPrefix=root) == {"items": []}


def test_a_search_cursor_is_bound_to_its_query_and_the_index(admin, web, root):
    options = {"pathPrefix": root, "cursor": admin.search("web", pathPrefix=root, limit=1)["cursor"]}
    assert [hit["tool"]["name"] for hit in admin.search("web", detail="full", **options)["items"]] == ["wipe"]
    assert error_of(admin.post("~search", {"query": "echo", "opts": options})) == INVALID
    admin.unmount(web)
    assert error_of(admin.post("~search", {"query": "web", "opts": options})) == INVALID
    assert admin.search("web", pathPrefix=root) == {"items": []}


def test_feedback_is_voted_on_once_by_each_owner_and_buried_at_minus_three(admin, web, root):
    voters = [admin.mint(allow(f"{root}/**"), owner=owner) for owner in "aabc"]
    at = f"{web}/~feedback"
    entry = voters[0].call(at, title=" Slow ", detail="Mind the zeppelin")
    assert (entry.keys(), entry["title"]) == ({"id", "path", "title", "at"}, "Slow")
    assert admin.search("zeppelin")["items"]
    assert [voter.call(f"{at}/{entry['id']}", vote="down")["score"] for voter in voters] == [-1, -1, -2, -3]
    assert (
        ok(admin.get(at))["items"],
        admin.help(web).get("feedback"),
        admin.search("zeppelin")["items"],
    ) == ([], None, [])
    [view] = ok(admin.get(f"{at}?hidden=1"))["items"]
    assert ok(admin.get(f"{at}/{entry['id']}")) == view | {
        "by": "a",
        "path": web,
        "detail": "Mind the zeppelin",
    }
    voters[3].call(f"{at}/{entry['id']}", vote="clear")
    assert admin.help(web)["feedback"] == [{"id": entry["id"], "title": "Slow", "score": -2}]
    assert error_of(voters[0].request("DELETE", f"{at}/{entry['id']}")) == DENIED
    assert [admin.request("DELETE", f"{at}/{entry['id']}").status for _ in range(2)] == [200, 404]


def test_feedback_has_limits(admin, web):
    entry, at = {"title": "t", "detail": "d"}, f"{web}/echo/~feedback"
    assert error_of(admin.mint(allow("**", "read")).post(at, entry)) == DENIED
    assert {error_of(admin.post(path, entry)) for path in ("~feedback", "nowhere/~feedback")} == {NOT_FOUND}
    assert {
        error_of(admin.post(at, entry | bad)) for bad in ({"title": " "}, {"detail": "d" * 501}, {"x": 1})
    } == {INVALID}
    assert [admin.post(at, entry).status for _ in range(11)] == [200] * 10 + [429]
    assert len(admin.help(f"{web}/echo")["feedback"]) == 5
    assert error_of(admin.post(f"{at}/{ok(admin.get(at))['items'][0]['id']}", {"vote": "maybe"})) == INVALID
