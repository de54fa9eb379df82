"""Signing in, what each key sees, and getting around."""

import pytest
from playwright.sync_api import Error, expect

from tests.support import eventually
from tests.support.app import App
from tests.support.browser import HOSTILE
from tests.support.daemon import ADMIN_KEY, APP_KEY
from tests.support.htbp import allow, http_tool

pytestmark = pytest.mark.programs

EVERY_SECTION = [
    "Overview",
    "Sessions",
    "Tools",
    "Devices",
    "Store",
    "Keys",
    "Secrets",
    "Audit trail",
    "Settings",
]


def sections(tab):
    return tab.page.get_by_role("navigation", name="Sections").get_by_role("link")


def test_a_wrong_key_is_refused_and_a_pasted_one_lasts_for_its_tab_only(open_tab):
    tab = open_tab(failures="401").visit()
    for wrong in ("tbk_wrong", "密钥"):
        tab.fill(Key=wrong).press("Sign in").shows("does not accept this key")
    tab.fill(Key=f" {ADMIN_KEY} ").press("Sign in").shows("user:admin")
    tab.page.reload()
    expect(sections(tab)).to_have_text(EVERY_SECTION)

    other = tab.context.new_page()
    other.goto(tab.page.url)
    expect(other.get_by_role("heading")).to_have_text("Sign in")
    assert tab.context.storage_state() == {"cookies": [], "origins": []}
    tab.visit("audit?owner=user:ann").press("Sign out").shows("The first key is in")
    assert tab.page.url.endswith("/ui/")
    assert tab.page.evaluate("sessionStorage.length") == 0


def test_a_key_is_shown_only_what_it_may_use(open_tab, admin, upstream, root):
    for name in ("mine", "theirs"):
        admin.mount(f"{root}/{name}", "http", endpoint=upstream.url, tools=[http_tool("ping")])
    narrow = admin.mint(allow(root, "read"), allow(f"{root}/mine"), allow("system/store", "read"))

    tab = open_tab().sign_in(narrow.key).shows("may not see the bridge's health").lacks("Turns running")
    expect(sections(tab)).to_have_text(["Overview", "Tools", "Store"])
    tab.follow("Tools").shows(f"{root}/mine").lacks("theirs").lacks("Mount")
    tab.follow("mine").shows("ping").lacks("Unmount")
    tab.follow("Store").shows("No files yet")
    expect(tab.button("Upload")).to_have_count(0)
    tab.visit("keys").shows("no such page for this key")

    app = open_tab().sign_in(APP_KEY).shows("Failing")
    expect(sections(app)).to_have_text(["Overview", "Sessions", "Tools"])


def test_the_browser_makes_no_markup_of_a_string_and_a_try_would_fail_a_test(tab):
    with pytest.raises(Error, match="TrustedHTML"):
        tab.page.evaluate("text => { document.body.innerHTML = text }", HOSTILE)
    eventually(lambda: tab.page.title() and tab.problems)
    tab.problems.clear()


def test_a_revoked_key_is_signed_out(open_tab, admin):
    client = admin.mint(allow("agents/**"))
    tab = open_tab(failures="401").sign_in(client.key, "sessions").shows("No sessions yet")
    admin.call("system/sk/delete", id=client.key_id)
    tab.shows("Your key no longer works")


def test_a_page_that_cannot_load_says_why(open_tab):
    tab = (
        open_tab(failures="404").sign_in(address="sessions/absent").shows("There is no session", "Try again")
    )
    tab.visit("tools/absent").shows("This page did not load").lacks("There is no session")
    tab.visit("tools/%").shows("malformed")


def test_an_origin_that_is_not_allowed_is_explained(open_tab, start_daemon):
    daemon = start_daemon(allowed_origins=["https://elsewhere.example"])
    open_tab(daemon, failures="403").visit().shows("allowed_origins")


def test_the_overview_has_health_with_reasons_running_turns_and_live_figures(tab, admin, root):
    admin.mount(root, "mcp", url="http://127.0.0.1:1/mcp")
    tab.press("Check again")
    row = tab.main.get_by_role("listitem").filter
    expect(row(has_text=root)).to_contain_text("nothing is listening")
    expect(row(has_text="broken")).to_contain_text("Failing")
    expect(row(has_text="first")).to_contain_text("OK")

    thread = App(admin.daemon, key=ADMIN_KEY).thread("first")
    thread.send("ASK make", canApprove=True).until("approval")
    waiting = tab.main.get_by_role("figure").filter(has_text="Waiting for approval").locator("strong")
    expect(waiting).to_have_text("1")
    expect(row(has_text="ASK make")).to_contain_text("Needs approval")
    thread.close()
    expect(waiting).to_have_text("0")


def test_the_keyboard_alone_signs_in_and_adds_a_secret(open_tab, admin):
    tab = open_tab().visit("secrets")
    keys = tab.page.keyboard
    expect(tab.field("Key")).to_be_focused()
    keys.type(f"{ADMIN_KEY}\n")
    expect(tab.page.get_by_role("heading", name="Secrets")).to_be_focused()
    keys.press("Tab")
    keys.press("Enter")
    expect(tab.field("Name")).to_be_focused()
    keys.press("Escape")
    expect(tab.button("New secret")).to_be_focused()
    keys.press("Enter")
    keys.type("typed")
    keys.press("Tab")
    keys.type("value\n")
    expect(tab.button("Replace typed")).to_be_visible()


def test_every_page_fits_a_phone_and_labels_its_controls(open_tab, admin, upstream, root):
    long = "x" * 300
    schema = {"type": "object", "properties": {long: {"type": "array", "items": {"type": "boolean"}}}}
    admin.mount(
        root, "http", description=long, endpoint=upstream.url, tools=[http_tool("t", inputSchema=schema)]
    )
    admin.mint(allow(long), owner=long[:200], description=HOSTILE)
    App(admin.daemon, key=ADMIN_KEY).thread("first", "wide").say(f"SAY {long}")
    tab = open_tab(viewport={"width": 360, "height": 640}, color_scheme="dark").sign_in()
    expect(sections(tab)).to_have_count(0)
    tab.press("Menu").follow("Audit trail").shows("Who called what").lacks("Sign out")

    settings = [
        "config",
        "storage",
        "keys",
        "federation",
        "plugin",
        "annotation",
        "maintenance",
        "deployment",
    ]
    pages = f"overview sessions sessions/wide tools tools/{root}/t devices store keys secrets audit".split()
    for address in [*pages, *(f"settings/{name}" for name in settings)]:
        tab.visit(address).page.reload()
        expect(tab.main.get_by_role("heading", level=1)).to_be_visible()
        tab.lacks("Loading").lacks("did not load")
        assert tab.page.evaluate("document.documentElement.scrollWidth") == 360, address
        unnamed = "all => all.filter(one => !(one.labels.length || one.ariaLabel || one.innerText)).length"
        assert tab.page.locator("input, textarea, button").evaluate_all(unnamed) == 0, address
