"""The commands on the tool tree: browsing, calling, mounting MCP, keys, secrets and the store."""

import json
import os
import urllib.request

import pytest

from tests.support import mcp
from tests.support.command import Shell
from tests.support.htbp import Client, http_tool

HOSTILE = "Echo \x1b[2J\x9b\u2066 it"
TYPES = {"n": "integer", "s": "string", "b": "boolean", "o": "object"}
SCHEMA = {
    "properties": {name: {"type": kind} for name, kind in TYPES.items()}
    | {"a": {"type": "array", "items": {"type": "number"}, "description": HOSTILE}, "odd": 7},
    "required": ["n"],
}


@pytest.fixture
def shell(admin, tmp_path):
    return Shell(admin.daemon, tmp_path)


@pytest.fixture
def api(admin, upstream, root):
    tools = [
        http_tool("echo", description=HOSTILE, inputSchema=SCHEMA),
        http_tool("wipe", effect="destructive"),
    ]
    admin.mount(f"{root}/api", "http", description=HOSTILE, endpoint=upstream.url, tools=tools)
    return f"{root}/api"


def test_browsing_shows_hostile_text_as_text_and_no_colour_in_a_pipe(shell, api, root):
    for arguments in (
        ["tree", root],
        ["help", root],
        ["help", api],
        ["help", f"/{api}/ECHO"],
        ["search", "echo"],
    ):
        shown = shell.run(*arguments).stdout
        assert r"Echo \x1b[2J\x9b\u2066 it" in shown
        assert "\x1b" not in shown
    assert "n  integer, required\n" in shell.run("help", f"{api}/echo").stdout
    assert shell.json("tree", root)["children"][0]["description"] == HOSTILE
    assert [hit["tool"]["name"] for hit in shell.json("search", "wipe", "--under", root)] == ["wipe"]
    assert shell.json("help", f"{root}/absent", status=5)["code"] == "not_found"


def test_arguments_take_the_types_of_the_schema(shell, api, upstream):
    given = ["n=12345678901234567890123", "s=007", "B=true", 'o={"k": 1}', "a=1.5", "x=a=b", "y:=null", "-"]
    shell.run("call", f"{api}/echo", *given, input='\ufeff{"piped": "yes"}\r\n')
    expected = {"n": 12345678901234567890123, "s": "007", "b": True, "o": {"k": 1}, "a": [1.5]}
    assert upstream.seen[0].json == expected | {"x": "a=b", "y": None, "piped": "yes"}
    for bad, cause in (
        ("n=many", "n: expected integer"),
        ("n", "name=value"),
        ("{'a': 1}", "no JSON object"),
    ):
        assert cause in shell.run("call", f"{api}/echo", bad, status=2).stderr
    assert "is a node" in shell.run("call", api, status=2).stderr
    assert len(upstream.seen) == 1


def test_a_type_is_found_behind_references_and_choices(shell, admin, upstream, root):
    numbers = {"type": "array", "items": {"$ref": "#/$defs/Level"}}
    properties = {
        "level": {"$ref": "#/$defs/Level"},
        "levels": {"anyOf": [numbers, {"type": "null"}]},
        "point": {"allOf": [{"properties": {"x": {"type": "number"}}}]},
        "sure": {"const": True},
        "loop": {"$ref": "#/properties/loop"},
    }
    schema = {"properties": properties, "$defs": {"Level": {"enum": [1, 2]}}}
    admin.mount(root, "http", endpoint=upstream.url, tools=[http_tool("t", inputSchema=schema)])
    shell.run("call", f"{root}/t", "level=1", "levels=2", 'point={"x": 3}', "sure=true", "loop=4")
    assert upstream.seen[0].json == {"level": 1, "levels": [2], "point": {"x": 3}, "sure": True, "loop": "4"}
    assert "  level  1 | 2\n" in shell.run("help", f"{root}/t").stdout


def test_a_destructive_call_is_confirmed(shell, api, upstream):
    assert "--yes" in shell.run("call", f"{api}/wipe", input="yes\n", status=2).stderr
    for typed, status in (("n\n", 130), ("y\n", 0)):
        with shell.terminal("call", f"{api}/wipe") as terminal:
            terminal.wait_for("[yes/no]")
            terminal.type(typed)
            assert terminal.status() == status
    shell.run("call", "-y", f"{api}/wipe")
    assert len(upstream.seen) == 2


@pytest.mark.slow
def test_a_real_mcp_server_is_mounted_called_and_unmounted(shell, root, tmp_path):
    with mcp.serving(mcp.SDK_SERVER, tmp_path) as url:
        assert "add" in shell.json("mount", root, url)["tools"]
        assert "--replace" in shell.run("mount", root, url, status=6).stderr
        assert shell.run("call", f"{root}/add", "a=2", "b=3").stdout == "5\n"
        assert shell.run("call", f"{root}/test_error_handling", status=1).stdout
    shell.run("call", f"{root}/add", status=3)
    shell.run("unmount", root)
    shell.run("unmount", root, status=5)


@pytest.mark.slow
def test_signing_in_to_an_mcp_server(shell, root, tmp_path):
    with mcp.serving([*mcp.SDK_SERVER, "--oauth"], tmp_path) as url:
        assert "--sign-in" in shell.run("mount", root, url, status=2).stderr
        link = shell.run("mount", root, url, "--sign-in").stdout.splitlines()[-1]
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link).close()
        assert shell.run("call", f"{root}/add", "a=1").stdout == "1\n"


def test_a_key_has_the_scopes_that_were_asked_for(shell, admin, api, root):
    scopes = ["--allow", f"{root}/**", "--deny", f"{api}/wipe", "--expires", "2h"]
    holder = Client(admin.daemon, shell.run("key", "create", root, *scopes).stdout.strip())
    assert [holder.post(f"{api}/{tool}").status for tool in ("echo", "wipe")] == [200, 404]
    [key] = [each for each in shell.json("key", "list") if each["owner"] == root]
    assert f"{root}/**:read,call" in shell.run("key", "list").stdout
    assert key["expiresAt"]
    for verb, status in (("disable", 401), ("enable", 200), ("revoke", 401)):
        shell.run("key", verb, key["id"])
        assert holder.get("~help").status == status
    shell.run("key", "revoke", key["id"], status=5)
    assert "'raed'" in shell.run("key", "create", root, "--allow", "a:raed", status=2).stderr


def test_a_secret_is_typed_unseen_or_piped_and_never_an_argument(shell, admin, upstream, root):
    admin.mount(root, "http", endpoint=upstream.url, authRef=root, tools=[http_tool("t")])
    assert "hunter2" not in shell.run("secret", "set", root, "hunter2", status=2).stderr
    with shell.terminal("secret", "set", root) as terminal:
        terminal.wait_for("Value of")
        terminal.type("hunter2\n")
        assert terminal.status() == 0
    assert "hunter2" not in terminal.screen
    admin.call(f"{root}/t")
    shell.run("secret", "set", root, input="\ufeffpiped\r\n".encode())
    shell.run("secret", "set", root, input="", status=2)
    admin.call(f"{root}/t")
    assert [seen.headers["Authorization"] for seen in upstream.seen] == ["Bearer hunter2", "Bearer piped"]
    assert root in shell.run("secret", "list").stdout
    shell.run("secret", "delete", root)
    shell.run("call", f"{root}/t", status=3)


def test_the_store_gives_a_file_back_without_replacing_another(shell, tmp_path):
    (file := tmp_path / "plot.png").write_bytes(content := os.urandom(3 << 20))
    with (
        (tmp_path / "out").open("w") as out,
        shell.terminal("store", "put", file, "--json", stdout=out) as terminal,
    ):
        assert terminal.status() == 0
    assert "100%" in terminal.screen
    stored = json.loads((tmp_path / "out").read_text())
    assert (stored["contentType"], stored["filename"]) == ("image/png", "plot.png")
    file.write_text("changed")
    file.chmod(0o600)
    assert shell.json("store", "get", stored["uri"])["savedAs"] == "plot-2.png"
    shell.run("store", "get", stored["uri"], file, status=6)
    assert (file.read_text(), (tmp_path / "plot-2.png").read_bytes()) == ("changed", content)
    assert shell.run("store", "get", stored["uri"], file, "--force").stderr == f"Saved {file}\n"
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (content, 0o600)
    assert stored["uri"] in shell.run("store", "list").stdout
    shell.run("store", "delete", stored["uri"])
    shell.run("store", "get", stored["uri"], status=5)


@pytest.mark.slow
def test_an_upload_over_the_limit_says_so(start_daemon, tmp_path):
    Client(daemon := start_daemon()).configure(storeMaxObjectBytes=1 << 20)
    refusal = Shell(daemon, tmp_path).run("store", "put", "-", input=b"x" * (64 << 20), status=1)
    assert b"1048576" in refusal.stderr or b"1 MiB" in refusal.stderr
