import re
import signal

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.htbp import Client, allow, deny, error_of, http_tool, ok

NOT_FOUND, INVALID = (404, "not_found"), (400, "invalid_argument")
DENIED, CONFLICT = (403, "permission_denied"), (409, "conflict")
WRITER = allow("**", "read", "call", "register")


def test_a_key_is_shown_once_and_obeys_changes_from_its_next_request(admin):
    issued = admin.call(
        "system/sk/write", owner="user:ann", scopes=[allow("a/**")], expiresAt="2999-01-01T08:00:00+08:00"
    )
    key, user = issued["key"], Client(admin.daemon, issued["secret"])
    assert re.fullmatch(r"tbk_[\w-]{22}", issued["secret"])
    assert key.keys() == {"id", "owner", "scopes", "createdAt", "expiresAt"}
    assert key["expiresAt"] == "2999-01-01T00:00:00.000Z"
    assert admin.call("system/sk/get", id=key["id"]) == key
    assert key in admin.call("system/sk/list", opts={"limit": 999})["items"]
    changes = [
        ({"disabled": True}, 401),
        ({"disabled": False}, 200),
        ({"expiresAt": "2020-01-01T00:00:00Z"}, 401),
        ({"expiresAt": None}, 200),
    ]
    for patch, status in changes:
        admin.call("system/sk/update", id=key["id"], patch=patch)
        assert user.get("~help").status == status
    assert [admin.call("system/sk/delete", id=key["id"]) for _ in range(2)] == [{"ok": True}] * 2
    assert user.get("~help").status == 401
    assert error_of(admin.post("system/sk/update", {"id": key["id"], "patch": {}})) == NOT_FOUND


@pytest.mark.parametrize(
    "fields",
    [
        {"owner": ""},
        {"scope": []},
        {"scopes": [allow("a", "fly")]},
        {"scopes": [{**allow("a"), "efect": "deny"}]},
        {"scopes": [deny("a/" * 65)]},
        {"expiresAt": "2999-01-01T00:00:00"},
        {"expiresAt": "9999-12-31T23:59:59-08:00"},
        {"registerPaths": ["a/~b"]},
    ],
)
def test_a_key_with_a_mistake_is_not_issued(admin, fields):
    assert error_of(admin.post("system/sk/write", {"owner": "o", "scopes": [], **fields})) == INVALID


def test_a_builtin_needs_read_and_then_its_own_action(admin):
    assert error_of(admin.mint(allow("system/sk", "admin")).post("system/sk/list")) == NOT_FOUND
    assert error_of(admin.mint(allow("system/sk")).post("system/sk/list")) == DENIED
    keeper = admin.mint(allow("system/sk", "read", "admin"), deny("system/sk/write", "admin"))
    assert keeper.call("system/sk/list")["items"]
    assert error_of(keeper.post("system/sk/write")) == DENIED
    assert admin.mint(allow("system/status", "read")).call("system/status/get")["nodeCount"] == 1


@pytest.mark.parametrize("module", ["config", "storage", "deployment", "maintenance", "keys"])
def test_every_command_that_manages_the_instance_needs_admin_and_knows_its_arguments(admin, module):
    almost = admin.mint(allow("**", "read", "write", "call", "register"))
    paths = [command["path"] for command in admin.help(f"system/{module}")["cmds"]]
    assert {error_of(almost.post(path)) for path in paths} == {DENIED}
    assert {error_of(admin.post(path, {"unheardOf": 1})) for path in paths} == {INVALID}


def test_secrets_are_listed_by_name_only(admin, root):
    admin.set_secret(root, "hunter2")
    [entry] = [item for item in admin.call("system/secret/list")["items"] if item["name"] == root]
    assert entry.keys() == {"name", "updatedAt"}
    assert error_of(admin.post("system/secret/set", {"name": "oauth:a", "value": "v"})) == INVALID
    assert [admin.post("system/secret/delete", {"name": root}).status for _ in range(2)] == [200, 404]


def test_all_that_was_acknowledged_survives_a_kill_and_no_secret_is_on_disk(start_daemon, upstream):
    admin = Client(daemon := start_daemon())
    admin.set_secret("token", "correct-horse-battery")
    admin.mount("a/b", "http", endpoint=upstream.url, tools=[http_tool("echo")], authRef="token")
    admin.call("system/annotation/set", path="a/b", text="Note")
    user = admin.mint(allow("a/**"))
    user.call("a/b/~feedback", title="Title", detail="Detail")
    before = (
        user.help("a/b"),
        user.search("detail"),
        ok(user.get("healthz")),
        admin.call("system/registry/list", prefix="a"),
    )
    daemon.restart(signal.SIGKILL)
    assert before == (
        user.help("a/b"),
        user.search("detail"),
        ok(user.get("healthz")),
        admin.call("system/registry/list", prefix="a"),
    )
    user.call("a/b/echo")
    assert upstream.seen[0].headers["Authorization"] == "Bearer correct-horse-battery"
    stored = b"".join(path.read_bytes() for path in daemon.directory.rglob("*") if path.is_file())
    assert not [
        secret for secret in ("correct-horse-battery", user.key, admin.key) if secret.encode() in stored
    ]


def test_parents_come_and_go_with_their_children(admin, root):
    node = admin.mount(f"{root}/A/b", "directory")
    assert node.keys() == {"path", "kind", "description", "config", "registeredBy", "createdAt", "updatedAt"}
    assert admin.mount(f"{root}/a/B", "directory", description="Again")["createdAt"] == node["createdAt"]
    parent = admin.call("system/registry/get", path=f"{root}/a")
    assert (parent["registeredBy"], parent["description"]) == ("system:auto", "")
    admin.mount(root, "directory")
    assert error_of(admin.post("system/registry/delete", {"path": root})) == CONFLICT
    admin.unmount(f"{root}/a/b")
    assert [item["path"] for item in admin.call("system/registry/list", prefix=root)["items"]] == [root]
    assert error_of(admin.post("system/registry/delete", {"path": f"{root}/a"})) == NOT_FOUND


def test_the_registration_rule(admin, root):
    first, second = admin.mint(WRITER, registerPaths=[root.upper(), "system"]), admin.mint(WRITER)
    assert error_of(first.register(f"{root}/~help", "directory")) == INVALID
    assert error_of(first.register(f"{root}x", "directory")) == DENIED
    assert error_of(admin.mint(WRITER, registerPaths=[]).register(root, "directory")) == DENIED
    for client, path in ((first, "system/x"), (admin, "UI"), (admin, "agents/x"), (admin, "metrics")):
        assert error_of(client.register(path, "directory")) == DENIED
    assert error_of(admin.mint(allow("**")).register(root, "directory")) == DENIED
    assert first.mount(f"{root}/a", "directory")["registeredBy"] == first.key_id
    assert error_of(second.register(f"{root}/a", "directory")) == CONFLICT
    assert error_of(second.post("system/registry/delete", {"path": f"{root}/a"})) == CONFLICT
    assert second.mount(root, "directory")
    assert admin.mount(f"{root}/a", "directory")


def test_binding_a_secret_needs_admin_on_secrets_also_to_repoint_it(admin, root, upstream):
    config = {"endpoint": upstream.url, "tools": [http_tool("echo")], "authRef": "token"}
    local_admin = admin.mint(WRITER, allow(f"{root}/**", "admin"))
    assert error_of(local_admin.register(root, "http", **config)) == DENIED
    admin.mount(root, "http", **config)
    patch = {"config": {"kind": "http", **config, "endpoint": f"{upstream.url}/mine"}}
    assert error_of(local_admin.post("system/registry/update", {"path": root, "patch": patch})) == DENIED


def test_binding_a_remotes_key_needs_admin_on_secrets_too(admin, root, upstream):
    local_admin = admin.mint(WRITER, allow(f"{root}/**", "admin"))
    assert error_of(local_admin.register(root, "remote", baseUrl=upstream.url, skRef="token")) == DENIED


@pytest.mark.parametrize(
    "name",
    ["help", "tree", "search", "feedback", "mcp", "register", "describe", "authorize", "skill", "device"],
)
def test_no_reserved_segment_can_be_registered(admin, root, name):
    for path in (f"~{name}", f"{root}/~{name}/a"):
        node = {"path": path, "kind": "directory", "description": "d"}
        assert error_of(admin.post("system/registry/write", node)) == INVALID


@pytest.mark.parametrize(
    "fields",
    [
        {"path": "other"},
        {"description": ""},
        {"kind": "builtin"},
        {"config": {"kind": "http"}},
        {"trusted": True},
        {"virtualize": {"prefix": "a"}},
    ],
)
def test_a_malformed_node_is_refused_by_write_and_update(admin, root, fields):
    node = {"path": root, "kind": "directory", "description": "d"}
    assert error_of(admin.post(f"{root}/~register", node | fields)) == INVALID
    admin.call("system/registry/write", **node)
    assert error_of(admin.post("system/registry/update", {"path": root, "patch": fields})) == INVALID


def test_listings_are_filtered_before_they_are_paged(admin, root):
    for name in "abcd":
        admin.mount(f"{root}/{name}", "directory")
        admin.call("system/annotation/set", path=f"{root}/{name}", text=name)
    user = admin.mint(allow("system/*", "read"), allow(f"{root}/a"), allow(f"{root}/c"))
    first = user.call("system/registry/list", prefix=root, opts={"limit": 1})
    second = user.call("system/registry/list", prefix=root, opts={"limit": 1, "cursor": first["cursor"]})
    assert [node["path"] for node in first["items"] + second["items"]] == [f"{root}/a", f"{root}/c"]
    assert "cursor" not in second
    assert [note["text"] for note in user.call("system/annotation/list", prefix=root)["items"]] == ["a", "c"]
    for module in ("registry", "annotation"):
        assert error_of(user.post(f"system/{module}/get", {"path": f"{root}/b"})) == NOT_FOUND


def test_a_reader_learns_no_upstream_address_or_hidden_tool(admin, root, upstream):
    node = admin.mount(
        root, "http", endpoint=upstream.url, tools=[http_tool("x")], virtualize={"hide": ["x"]}
    )
    assert admin.call("system/registry/get", path=root) == node
    seen = admin.mint(allow("**")).call("system/registry/get", path=root)
    assert node.keys() - seen.keys() == {"config", "virtualize"}


def test_disabling_a_key_closes_its_open_sockets(admin):
    user = admin.mint(allow("agents/**"))
    url, headers = f"ws://127.0.0.1:{admin.daemon.port}/acp", {"Authorization": f"Bearer {user.key}"}
    with connect(url, additional_headers=headers) as socket:
        admin.call("system/sk/update", id=user.key_id, patch={"disabled": True})
        with pytest.raises(ConnectionClosed):
            socket.recv(30)


def test_notes(admin):
    assert admin.call("system/annotation/set", path="", text=" Welcome ").keys() == {
        "path",
        "text",
        "updatedAt",
        "updatedBy",
    }
    assert admin.mint().help()["note"] == admin.call("system/annotation/get", path="")["text"] == "Welcome"
    assert error_of(admin.post("system/annotation/set", {"path": "nowhere", "text": "x"})) == NOT_FOUND
    assert error_of(admin.post("system/annotation/set", {"path": "", "text": " "})) == INVALID
    assert [admin.post("system/annotation/remove", {"path": ""}).status for _ in range(2)] == [200, 404]
