import pytest
from playwright.sync_api import expect

from tests.support.browser import HOSTILE
from tests.support.htbp import Client, http_tool
from tests.support.mcp import SDK_SERVER, serving
from tests.support.mcp.scripted import ScriptedServer

pytestmark = pytest.mark.programs

SCHEMA = {
    "type": "object",
    "required": ["title", "parent"],
    "properties": {
        "title": {"type": "string", "description": HOSTILE},
        "parent": {"type": ["string", "null"]},
        "id": {"type": "integer"},
        "ratio": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "draft": {"type": "boolean", "default": True},
        "level": {"enum": ["low", 2]},
        "labels": {"type": "array", "items": {"$ref": "#/$defs/label"}},
        "unused": {"$ref": "#/$defs/label"},
        "extra": {},
        "shard": {"enum": [2**62 + 1]},
        "privateKey": {"type": "string"},
    },
    "$defs": {"label": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}},
}


def result(tab):
    return tab.main.get_by_role("region", name="Result")


def test_the_form_sends_what_was_entered_with_the_schemas_types(tab, admin, upstream, root):
    upstream.routes["/echo"] = lambda seen: {"id": seen.json["id"], "text": HOSTILE}
    admin.mount(root, "http", endpoint=upstream.url, tools=[http_tool("open", inputSchema=SCHEMA)])
    tab.follow("Tools").follow(root).follow("open").shows(HOSTILE).press("Call")
    expect(tab.field("title")).to_be_focused()

    tab.fill(title="two\nlines", id=str(2**63 + 1), ratio=" 0.5", draft="false", level="2", extra="{")
    tab.fill(shard=str(2**62 + 1), privateKey="first\nsecond")
    tab.press("Add to labels").press("Add to labels").press("Remove labels 1")
    tab.field("name").first.fill("bug")
    tab.press("Call").shows("extra: this is not valid JSON").fill(extra='{"a": [null]}')
    tab.press("Edit as JSON").press("Edit as a form").press("Call")

    expect(result(tab)).to_contain_text(f'"id": {2**63 + 1}')
    assert [seen.json for seen in upstream.at("/echo")] == [
        {
            "title": "two\nlines",
            "parent": None,
            "id": 2**63 + 1,
            "ratio": 0.5,
            "draft": False,
            "level": 2,
            "labels": [{"name": "bug"}],
            "extra": {"a": [None]},
            "shard": 2**62 + 1,
            "privateKey": "first\nsecond",
        }
    ]
    tab.press("Edit as JSON").fill({"Arguments, as JSON": '{"other": 1}'}).press("Edit as a form")
    tab.shows("they stay as JSON")


def test_a_schema_that_loops_or_makes_no_sense_still_gives_a_form(tab, admin, root):
    odd = {"loop": {"$ref": "#/properties/loop"}, "text": {"type": "string", "description": {"onclick": "x"}}}
    properties = (
        {f"again{number}": {"$ref": "#"} for number in range(20)} | odd | {"five": 5, "__proto__": {}}
    )
    definition = {"description": HOSTILE, "inputSchema": {"type": "object", "properties": properties}}
    with ScriptedServer(definitions={"echo": definition}) as server:
        admin.mount(root, "mcp", url=server.url)
        tab.visit(f"tools/{root}/echo").shows(HOSTILE)
        assert tab.main.locator("textarea").count() < 400
        tab.field("text").last.fill(HOSTILE)
        tab.press("Call")
        expect(result(tab).locator("pre")).to_have_text(HOSTILE)
    expect(tab.main.locator("img, script, [onclick]")).to_have_count(0)


def test_a_destructive_call_is_confirmed_and_a_failure_is_shown(open_tab, admin, upstream, root):
    upstream.routes["/echo"] = lambda seen: (500, {}, b"")
    admin.mount(root, "http", endpoint=upstream.url, tools=[http_tool("wipe", effect="destructive")])
    tab = open_tab(failures="503").sign_in(address=f"tools/{root}/wipe").press("Call")
    expect(tab.button("Cancel")).to_be_focused()
    tab.press("Cancel").press("Call").shows(f"Call {root}/wipe?")
    assert not upstream.at("/echo")
    tab.press("Call")
    expect(tab.dialog.get_by_role("alert")).to_contain_text("500")


def test_search_help_and_feedback(tab, admin, upstream, root):
    admin.mount(
        root, "http", endpoint=upstream.url, tools=[http_tool("forecast", description="Will it rain")]
    )
    admin.call("system/annotation/set", path=f"{root}/forecast", text="Ask once an hour")
    tab.follow("Tools").fill({"Search tools": "zzzz"}).press("Search").shows("No tool matches")
    tab.fill({"Search tools": "rain"}).press("Search").follow("forecast").shows("Ask once an hour")

    tab.press("Leave feedback").fill(Title="Use Celsius", Detail=HOSTILE).press("Submit")
    tab.press("Vote up: Use Celsius")
    expect(tab.main.locator(".score")).to_have_text("Score 1")
    tab.main.get_by_text("Use Celsius").click()
    tab.shows(HOSTILE).press("Remove: Use Celsius").press("Remove").shows("Nobody has left any")


def test_a_server_is_mounted_with_a_secret_and_unmounted(open_tab, admin, root):
    admin.set_secret("mail", "s3cret")
    tab = open_tab(failures="403|404").sign_in(address="tools")
    with ScriptedServer() as server:
        details = {"Description": "Mail", "URL": server.url, "Credential": "The secret mail"}
        tab.press("Mount").fill(details, Path="ui/mail").press("Mount").shows("reserved")
        tab.fill(Path=f" /{root.upper()}/mail/ ").press("Mount").shows("Commands", "echo")
        assert server.heard("tools/list")[-1][0]["Authorization"] == "Bearer s3cret"
        tab.visit("tools").press("Mount").fill(details, Path=f"{root}/mail").press("Mount")
        tab.shows("already mounted").press("Cancel")
        tab.follow(f"{root}/mail").press("Unmount").shows("Every client").press("Unmount").shows(
            "in one tree"
        )
    assert admin.get(f"{root}/mail/~help").status == 404


def test_the_other_kinds_are_mounted(open_tab, admin, upstream, start_daemon, root):
    admin.call("system/federation/add", host="127.0.0.1")
    admin.set_secret("far", admin.key)
    tools = '[{"name": "ping", "description": "Ping", "method": "GET", "pathTemplate": "/"}]'
    kinds = [
        ({"What to mount": "An HTTP API", "URL": upstream.url, "Tools, as JSON": tools}, "Ping"),
        ({"What to mount": "A context, for notes and files"}, "update"),
        ({"What to mount": "A skill hub"}, "publish"),
        (
            {"What to mount": "Another gateway", "URL": start_daemon().url, "Credential": "The secret far"},
            "system",
        ),
    ]
    tab = open_tab(failures="404").sign_in()
    for number, (details, inside) in enumerate(kinds):
        tab.visit("tools").press("Mount").fill(details, Path=f"{root}/n{number}", Description="New").press(
            "Mount"
        )
        tab.shows(f"n{number}\n", "Feedback", inside, "Unmount")


def test_a_server_with_oauth_is_signed_in_to(open_tab, root, tmp_path):
    tab = open_tab(failures="403|404|503").sign_in(address="tools")
    with serving([*SDK_SERVER, "--oauth"], tmp_path) as url:
        tab.press("Mount").fill(
            Path=root, Description="Sums", URL=url, Credential="Sign in with OAuth"
        ).press("Mount")
        with tab.context.expect_page() as opened:
            tab.follow("Sign in at")
        expect(opened.value.get_by_role("heading")).to_have_text("Signed in")
        tab.press("Done").follow("Add").fill(a="2", b="3").press("Call")
        expect(result(tab).locator("pre")).to_have_text("5")
        tab.visit(f"tools/{root}/test_error_handling").press("Call").shows("The tool reported a failure")


def test_the_root_lists_more_nodes_than_an_outline_holds(open_tab, start_daemon, upstream):
    admin = Client(start_daemon())
    for number in range(510):
        admin.mount(f"n{number:03}", "http", endpoint=upstream.url, tools=[http_tool("ping")])
    open_tab(admin.daemon).sign_in(address="tools").shows("n000", "n509", "system")
