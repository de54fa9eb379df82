"""One real daemon, and a scripted remote that is slow, broken or lying."""

import json

import pytest

from tests.support.daemon import ADMIN_KEY, Daemon
from tests.support.federation import (
    HANDLE,
    command,
    found,
    help_page,
    hit,
    mount_tools,
    node,
    paths_of,
    refusal,
)
from tests.support.htbp import Client, allow, error_of, ok
from tests.support.mcp import call_tool, projected, rpc
from tests.support.upstream import DROP, HANG, Upstream

SEARCHABLE = {"/~describe": lambda _: {"kind": "directory", "capabilities": ["search", "search:federated"]}}


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon")) as daemon:
        admin = Client(daemon)
        admin.configure(remoteAllowlist=["Example.Test"])
        admin.call("system/federation/add", host="127.0.0.1")
        admin.set_secret("eu", "the-remotes-key")
        yield admin


@pytest.fixture
def remote(admin):
    with Upstream(SEARCHABLE) as upstream:
        mount_tools(admin, "own", upstream, find="Find")
        admin.mount("eu", "remote", baseUrl=upstream.url, skRef="eu")
        yield upstream


def test_the_allow_list_is_checked_at_the_mount_and_at_each_use(admin, remote):
    listed = admin.call("system/federation/list")["items"]
    assert [(item["host"], item["source"], item["removable"]) for item in listed] == [
        ("127.0.0.1", "store", True),
        ("example.test", "env", False),
    ]
    for host in ("example.test", "https://a.test", "a.test:443", "a.test/x", ""):
        for verb in ("add", "remove"):
            assert admin.post(f"system/federation/{verb}", {"host": host}).status == 400
    assert admin.register("us", "remote", baseUrl="https://notexample.test").status == 400
    admin.mount("us", "remote", baseUrl="https://us.EXAMPLE.test:8443")  # Mounting connects to nothing.
    admin.unmount("us")
    assert admin.mint(allow("us", "register")).register("us", "remote", baseUrl=remote.url).status == 400

    admin.call("system/federation/remove", host="127.0.0.1")
    refused, again = admin.post("eu/docs/find"), admin.post("system/federation/remove", {"host": "127.0.0.1"})
    admin.call("system/federation/add", host="127.0.0.1")
    assert (refused.status, refused.json["retryable"], again.status, remote.seen) == (503, False, 404, [])
    admin.daemon.restart()
    assert admin.post("eu/docs/find").status == 200


def test_a_call_travels_with_the_mounts_key_and_nothing_of_the_callers(admin, remote):
    headers = {"Cookie": "a=b", "x-tb-via": "first", "x-tb-idempotency-key": "k"}
    for client in (admin, admin, admin.mint(allow("**"))):
        ok(client.post("EU/docs/a%20b?ttlSeconds=5", {"n": 1}, **headers))
    seen = remote.seen[0]
    assert (seen.target, seen.json) == ("/docs/a%20b?ttlSeconds=5", {"n": 1})
    assert seen.headers["Authorization"] == "Bearer the-remotes-key"
    assert seen.headers["x-tb-via"] == f"first, {ok(admin.get('healthz'))['instanceId']}"
    assert ADMIN_KEY not in str(seen.headers)
    assert "Cookie" not in seen.headers
    first, repeat, other = (seen.headers["x-tb-idempotency-key"] for seen in remote.seen)
    assert first == repeat != other


def test_without_a_secret_no_key_is_sent_and_search_leaves_the_remote_alone(admin, remote):
    admin.mount("eu", "remote", baseUrl=remote.url)
    ok(admin.post("eu/docs/find"))
    assert admin.search("find")["sources"] == [{"path": "eu", "status": "unsupported"}]
    assert ["Authorization" in seen.headers for seen in remote.seen] == [False]


@pytest.mark.parametrize("path", ["eu/%252e%252e/x", "eu/a%5Cb/x", "eu/acp/rpc", "eu/gateway/openclaw"])
def test_a_path_that_could_escape_our_scopes_is_not_forwarded(admin, remote, path):
    assert (admin.post(path).status, remote.seen) == (404, [])


def test_an_answer_comes_back_as_it_is_but_never_as_a_page(admin, remote):
    headers = {"Content-Type": "text/html", "Set-Cookie": "a=b", "x-tb-delivery": "mailbox"}
    remote.routes["/page"] = lambda _: (202, headers, b"<script>1</script>")
    remote.routes["/moved"] = lambda _: (307, {"Location": "/page"}, b"")
    remote.routes["/lost"] = lambda _: DROP
    reply = admin.post("eu/page")
    assert (reply.status, reply.body, reply.headers["x-tb-delivery"]) == (
        202,
        b"<script>1</script>",
        "mailbox",
    )
    assert (reply.headers["Content-Type"], reply.headers["Set-Cookie"]) == ("application/octet-stream", None)
    for path in ("eu/moved", "eu/lost"):
        assert (admin.post(path).status, admin.post(path).json["retryable"]) == (503, False)


def test_a_remotes_error_is_an_mcp_tool_error(admin, remote):
    remote.routes["/docs/find/~help"] = lambda _: help_page("docs/find", cmds=[command("/docs/find")])
    remote.routes["/docs/find"] = lambda _: refusal(409, "Stale", "conflict")
    result = call_tool(admin, "eu__docs__find")["result"]
    assert (result["isError"], result["structuredContent"]["code"]) == (True, "conflict")


def test_a_failure_that_a_remotes_tool_reports_stays_one_on_every_surface(admin, remote):
    headers = {"Content-Type": "application/json", "X-Tool-Error": "true"}
    remote.routes["/docs/find/~help"] = lambda _: help_page("docs/find", cmds=[command("/docs/find")])
    remote.routes["/docs/find"] = lambda _: (200, headers, b'"No such title"')
    direct, through_mcp = admin.post("eu/docs/find"), rpc(admin, "tools/call", {"name": "eu__docs__find"})
    assert (ok(direct), direct.headers["X-Tool-Error"]) == ("No such title", "true")
    assert ok(through_mcp)["result"] == {
        "content": [{"type": "text", "text": "No such title"}],
        "isError": True,
    }
    assert admin.outcome_of(direct) == admin.outcome_of(through_mcp) == "tool_error"


def nested(depth):
    return b'{"path":"docs","kind":"x","description":"","children":[' * depth + b"]}" * depth


BAD_PATHS = ["docs/Find", "docs/..", "docs/~help", "docs/%2e%2e", "docs/a\\b", "docs/a/b", "other/a", "docs/"]
BAD_VIEWS = [
    *(("~help", help_page("docs", children=[node(path)])) for path in BAD_PATHS),
    *(("~help", help_page("docs", cmds=[command(f"/{path}")])) for path in BAD_PATHS),
    *(("~tree", node("docs", children=[node(path)])) for path in BAD_PATHS),
    ("~help", help_page("other")),
    ("~help", help_page("docs", children=[node("docs/a", "http\ncmd x POST /x")])),
    ("~help", help_page("docs", note="x" * (9 << 20))),
    ("~tree", node("docs", children=[node("docs/a"), node("docs/a")])),
    ("~tree", node("docs", children=[node(f"docs/{n}") for n in range(2000)])),
    ("~tree", (200, {}, nested(20_000))),
]


def test_help_and_outlines_that_break_the_rules_are_refused(admin, remote):
    remote.routes["/docs/~help"] = lambda _: help_page("docs", cmds=[command("/docs/a")])
    assert admin.help("eu/docs")["cmds"] == [command("/eu/docs/a")]
    for verb, answer in BAD_VIEWS:
        remote.routes[f"/docs/{verb}"] = lambda _, answer=answer: answer
        reply = admin.get(f"eu/docs/{verb}")
        assert (reply.status, reply.json.get("retryable")) == (503, False), str(answer)[:200]


def test_a_local_node_under_a_mount_comes_first(admin, remote):
    remote.routes["/~help"] = lambda _: help_page("", children=[node("docs"), node("mail")])
    mount_tools(admin, "eu/docs", remote, find="Find")
    children, called = admin.help("eu")["children"], admin.call("eu/docs/find")
    admin.unmount("eu/docs")
    assert [(child["path"], child["description"]) for child in children] == [
        ("eu/docs", "A node"),
        ("eu/mail", ""),
    ]
    assert called["target"] == "/echo"


FAILURES = [
    (found(hit("../x")), "invalid_response"),
    (found(hit("docs", "a/b")), "invalid_response"),
    (found(hit("docs", matched=2)), "invalid_response"),
    (found(hit("docs", source={"path": "other"})), "invalid_response"),
    (found(hit("docs"), partial=True), "invalid_response"),
    (found(hit("docs"), cursor="guess"), "invalid_response"),
    (found(*[hit("docs")] * 201), "invalid_response"),
    (found(padding="x" * (1 << 20)), "invalid_response"),
    ({"items": [hit("docs")]}, "invalid_response"),
    (refusal(503, "检测到透传环"), "cycle"),
    (refusal(503, "透传跳数超限"), "hop_limit"),
    (refusal(500, "Broken"), "unavailable"),
    (DROP, "unavailable"),
]


def test_a_failing_source_makes_the_page_partial(admin, remote):
    for answer, status in FAILURES:
        remote.routes["/~search"] = lambda _, answer=answer: answer
        page = admin.search("find")
        assert (paths_of(page), page["partial"]) == (["own/find"], True)
        assert page["sources"] == [{"path": "eu", "status": status}], str(answer)[:200]
    only = admin.post("~search", {"query": "find", "opts": {"pathPrefix": "eu"}})
    assert (only.status, only.json["retryable"]) == (503, True)
    remote.routes["/~describe"] = lambda _: {"capabilities": ["search"]}
    assert admin.search("find")["sources"] == [{"path": "eu", "status": "unsupported"}]


def test_a_remote_with_endless_empty_pages_is_given_up(admin, remote):
    remote.routes["/~search"] = lambda _: found(cursor=HANDLE)
    assert admin.search("find")["sources"][0]["status"] in ("budget_exhausted", "timed_out")
    assert len(remote.at("/~search")) <= 50


def test_a_cursor_survives_a_passing_fault(admin, remote):
    def search(request):
        return {"items": []} if request.headers["x-tb-search-validate-snapshot"] else found(hit("docs"))

    remote.routes["/~search"] = search
    body = {"query": "find", "opts": {"limit": 1, "cursor": admin.search("find", limit=1)["cursor"]}}
    remote.routes["/~search"] = lambda _: DROP
    failed = admin.post("~search", body)
    assert (error_of(failed), failed.json["retryable"]) == ((503, "unavailable"), True)
    remote.routes["/~search"] = search
    assert ok(admin.post("~search", body)) == {"items": [hit("eu/docs", source={"path": "eu"})]}


def test_a_remote_that_never_answers_holds_up_no_other(admin, remote):
    tool = command("/docs/find", inputSchema={"type": "object"})
    remote.routes |= {
        "/~search": lambda _: found(hit("docs")),
        "/~tree": lambda _: node("", "directory", children=[node("docs")]),
        "/docs/~help": lambda _: help_page("docs", cmds=[tool]),
        "/docs/find/~help": lambda _: help_page("docs/find", cmds=[tool]),
    }
    with Upstream(dict.fromkeys(("/~describe", "/~tree"), lambda _: HANG)) as silent:
        admin.mount("asleep", "remote", baseUrl=silent.url, skRef="eu")
        page, outline, tools = admin.search("find", detail="full"), ok(admin.get("~tree")), projected(admin)
        admin.unmount("asleep")
    assert page["sources"] == [{"path": "asleep", "status": "timed_out"}]
    assert (paths_of(page), page["items"][1]["tool"]["inputSchema"]) == (
        ["own/find", "eu/docs/find"],
        {"type": "object"},
    )
    assert outline["children"][0] == {
        "path": "asleep",
        "kind": "remote",
        "description": "A node",
        "truncated": True,
    }
    assert "eu/docs" in json.dumps(outline)
    assert "eu/docs/find" in tools
