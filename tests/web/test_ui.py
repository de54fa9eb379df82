"""How the dashboard's files are served. tests/web/dashboard drives them in a browser."""

import pytest


def test_the_page_needs_no_key_and_may_run_only_our_scripts(bridge):
    page = bridge.http("GET", "/ui/", key=None)
    policy = dict(rule.split(maxsplit=1) for rule in page.headers["Content-Security-Policy"].split(";"))

    assert (page.status, page.headers["Content-Type"]) == (200, "text/html; charset=utf-8")
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    assert policy["default-src"] == policy["frame-ancestors"] == policy["trusted-types"] == "'none'"


def test_an_unchanged_file_is_not_sent_again(bridge):
    tag = bridge.http("GET", "/ui/", key=None).headers["ETag"]
    assert bridge.http("GET", "/ui/", key=None, headers={"If-None-Match": tag}).status == 304
    assert bridge.http("GET", "/ui/icon.svg", key=None, headers={"If-None-Match": tag}).status == 200


@pytest.mark.parametrize("path", ["/", "/ui"])
def test_a_browser_is_sent_to_the_dashboard(bridge, path):
    reply = bridge.http("GET", path, key=None, headers={"Accept": "text/html,*/*;q=0.8"})
    assert (reply.status, reply.headers["Location"]) == (302, "ui/")


@pytest.mark.parametrize("path", ["/ui/../ui.py", "/ui/%2e%2e/ui.py", "/ui/css/", "/ui/absent.js"])
def test_nothing_else_is_served(bridge, path):
    assert bridge.http("GET", path, key=None).status == 404
