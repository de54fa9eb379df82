"""`xwbridge mount` with an OpenAPI document."""

import copy
import json
from contextlib import suppress
from pathlib import Path

import jsonschema_rs
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import mcp
from tests.support.command import Shell
from tests.support.htbp import error_of, http_tool
from xwbridge.cli.openapi.api import Api
from xwbridge.cli.openapi.document import Document, Unusable
from xwbridge.cli.openapi.operations import Credential
from xwbridge.nodes.http import HttpTool

SHOP = Path(__file__).with_name("shop.yaml").read_text()
ROOT = Document(SHOP.encode()).root


def tools_of(content):
    return Api(Document(content), ()).tools(None, None)


@pytest.fixture
def mount(admin, upstream, root, tmp_path):
    upstream.routes["/spec"] = lambda seen: (200, {}, SHOP.encode())
    admin.set_secret(root, "s3 cret")
    return lambda *options: Shell(admin.daemon, tmp_path).run("mount", root, f"{upstream.url}/spec", *options)


def test_each_operation_sends_what_the_document_says(mount, admin, upstream, root):
    mount("--secret", root)
    trace, parts = {"X-Trace": "t1"}, [{"name": "leg", "parts": []}]
    calls = {
        "list_items": {"tag": ["a", "b"], "ids": [1, 2], "price": {"max": 5}},
        "add_item": {"dry": True, **trace, "name": "desk", "price": None, "parts": parts},
        "change_item": {"name": "a/b", "body": {"name": "new"}},
        "delete_items_name": {"name": "x"},
        "log_in": {"user": "a&b", "about": {"pets": ["c", None], "age": 3}, "roles": ["d,e", "f"]},
        "set_note": {"body": "é"},
        "touch_note": {},
        "put_sets": {"key": ["a", "b"], "X-Tags": ["c", "d"], "by": ["e", "f"], "size": 9, "body": 1},
    }
    for name, arguments in calls.items():  # By way of MCP, which checks them against the schemas.
        assert not mcp.call_tool(admin, f"{root}__{name}", arguments)["result"].get("isError")
    form = "user=a%26b&about%5Bpets%5D%5B0%5D=c&about%5Bage%5D=3&roles=d%2Ce,f"
    fetch, *seen = upstream.seen
    assert [(s.method, s.target, s.headers["Content-Type"], s.body.decode()) for s in seen] == [
        ("GET", "/v1/items?tag=a&tag=b&ids=1,2&price%5Bmax%5D=5", None, ""),
        ("POST", "/v1/items?dry=true", "application/json", seen[1].body.decode()),
        ("PATCH", "/v1/items/a%2Fb", "application/json", seen[2].body.decode()),
        ("DELETE", "/v1/items/x", None, ""),
        ("POST", "/v1/login", "application/x-www-form-urlencoded", form),
        ("PUT", "/v1/note", "text/plain", "é"),
        ("POST", "/v1/note", None, ""),
        ("PUT", "/v1/sets/a,b?by=e%7Cf&size=9", "application/json; version=2", "1"),
    ]
    assert seen[-1].headers["X-Tags"] == "c,d"
    assert (seen[1].json, seen[2].json) == ({"name": "desk", "price": None, "parts": parts}, {"name": "new"})
    assert (seen[1].headers["X-Trace"], seen[0].headers["X-Key"], fetch.headers["X-Key"]) == (
        "t1",
        "s3 cret",
        None,
    )
    for name, arguments in (
        ("add_item", {"X-Trace": "a\r\nX-Key: b"}),
        ("change_item", {"name": "a", "x": 1}),
    ):
        assert error_of(admin.post(f"{root}/{name}", arguments)) == (400, "invalid_argument")


def test_what_is_not_mounted_is_named_with_its_cause(mount, root):
    said = mount("--secret", root).stderr.splitlines()
    causes = {
        "Not mounted: HEAD /items/{name}": "HEAD",
        "Not mounted: POST /photo": "multipart/form-data",
        "Not mounted: PUT /photo": "another server",
        "Not mounted: GET /photo": "common.yaml",
        "Not mounted: DELETE /photo": "header with query",
        "Not mounted: PATCH /photo": "circle",
        "Left out of GET /items": "cookie",
    }
    for start, cause in causes.items():
        assert [line for line in said if line.startswith(start) and cause in line], said
    assert "--secret NAME" in mount("--replace").stderr
    assert json.loads(mount("--dry-run", "--only", "ITEMS", "--json").stdout)["tools"] == [
        "list_items",
        "add_item",
    ]


def test_the_secret_goes_where_the_scheme_says_and_no_argument_replaces_it(mount, admin, upstream, root):
    assert "base64" in mount("--secret", root, "--scheme", "basic").stderr
    admin.call(f"{root}/list_items")
    assert upstream.seen[-1].headers["Authorization"] == "Basic s3 cret"
    mount("--secret", root, "--scheme", "query", "--replace")
    admin.call(f"{root}/list_items", tag="a")
    assert (upstream.seen[-1].target, upstream.seen[-1].headers["Authorization"]) == (
        "/v1/items?key=s3%20cret&tag=a",
        None,
    )
    assert error_of(admin.post(f"{root}/list_items", {"KEY": "mine"})) == (400, "invalid_argument")
    admin.call(f"{root}/put_sets", key=["a", "b"])
    assert upstream.seen[-1].target == "/v1/sets/a,b?key=s3%20cret"


def test_of_schemes_that_are_used_alike_the_one_listed_first_is_taken():
    assert Api(Document(json.dumps(ROOT, sort_keys=True).encode()), ()).scheme(None)[0] == "header"


def test_a_file_with_a_relative_server_needs_an_endpoint(admin, upstream, root, tmp_path):
    (tmp_path / "shop.yaml").write_text(SHOP)
    shell = Shell(admin.daemon, tmp_path)
    assert "--endpoint" in shell.run("mount", root, "shop.yaml", status=2).stderr
    shell.run("mount", root, "shop.yaml", "--endpoint", upstream.url)
    assert shell.json("call", f"{root}/list_items", "tag=a")["target"] == "/items?tag=a"
    upstream.routes["/openapi.json"] = lambda seen: (404, {}, b"")
    assert "HTTP 404" in shell.run("mount", "other", f"{upstream.url}/openapi.json", status=2).stderr


@pytest.mark.parametrize(
    "content",
    [
        SHOP.replace("\n", "\r\n").encode("utf-8-sig"),
        SHOP.encode("utf-16"),
        json.dumps(ROOT, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(ROOT, indent=2).encode("utf-16"),
    ],
    ids=["yaml-bom-crlf", "yaml-utf16", "json-bom-crlf", "json-utf16"],
)
def test_a_document_is_read_as_people_save_it(content):
    tools = tools_of(content)
    assert tools == tools_of(SHOP.encode())
    assert tools[0]["inputSchema"]["properties"]["country"]["enum"] == ["NO", "on", "012", "2027-01-01"]


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ALIASES, "aliases"),
        ("a: &a [*a]", "contains it"),
        ("[" * 1_000_000, "nest"),
        ("openapi: 3.1.0\npaths: [\n", "line 3"),
        ('{"swagger": "2.0"}', "Swagger 2.0"),
        ("<html>", "no `openapi` field"),
        ("a: !!python/name:os.system", "constructor"),
        ("a: !!int x", "tag"),
    ],
    ids=lambda value: value[:12],
)
def test_an_unusable_document_is_refused_with_its_cause(content, cause):
    with pytest.raises(Unusable, match=cause):
        Document(content.encode())


@pytest.mark.parametrize("keyword", ["properties", "allOf", "oneOf"])
def test_references_that_multiply_give_a_small_schema(keyword):
    def level(number):
        references = {f"p{n}": {"$ref": f"#/s/{number + 1}"} for n in range(10)}
        return {keyword: references if keyword == "properties" else list(references.values())}

    body = {"content": {"application/json": {"schema": {"$ref": "#/s/0"}}}}
    root = {
        "openapi": "3.1.0",
        "paths": {"/": {"post": {"requestBody": body}}},
        "s": [*map(level, range(40)), {}],
    }
    [tool] = tools_of(json.dumps(root).encode())
    assert len(json.dumps(tool)) < 64 << 10


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (key,)
        yield from ((key, *rest) for rest in places(value[key]))


ODD = st.sampled_from([None, True, 1.5, "", "é {", [], [None], [[]], {}, {"a": []}, {"$ref": "#/paths"}])


@given(st.lists(st.tuples(st.sampled_from(list(places(ROOT))), ODD), min_size=1, max_size=4))
def test_a_damaged_document_is_refused_or_gives_tools_that_the_daemon_takes(changes):
    root = copy.deepcopy(ROOT)
    for (*steps, last), value in changes:
        with suppress(LookupError, TypeError):
            holder = root
            for step in steps:
                holder = holder[step]
            holder[last] = copy.deepcopy(value)
    with suppress(Unusable):
        api = Api(Document(msgspec.json.encode(root)), ())
        for tool in api.tools(api.scheme(None)[0], Credential("header", "x-key")):
            msgspec.json.decode(json.dumps(tool), type=HttpTool)
            assert jsonschema_rs.meta.is_valid(tool["inputSchema"])
        assert api.endpoint("https://shop.test/spec")


@pytest.mark.parametrize(
    "fields",
    [
        {"headers": ["authorization"]},
        {"headers": ["Host"]},
        {"contentType": "text/plain"},
        {"contentType": "", "bodyArgument": "body"},
        {"method": "GET", "contentType": "application/json"},
    ],
)
def test_the_daemon_refuses_a_tool_that_it_could_not_send(admin, upstream, root, fields):
    reply = admin.register(root, "http", endpoint=upstream.url, authRef="a", tools=[http_tool("t", **fields)])
    assert error_of(reply) == (400, "invalid_argument")
