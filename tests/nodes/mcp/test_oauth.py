"""Against the official SDK's authorisation server, which also guards a modern MCP server."""

import http.client
import json
from contextlib import closing
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from tests.support.cluster import Replicas
from tests.support.htbp import Client, allow, error_of
from tests.support.mcp import SDK_SERVER, at_once, projected, serving


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving([*SDK_SERVER, "--oauth"], tmp_path_factory.mktemp("server")) as url:
        yield url


def send(url, method="GET", body=None):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}", body)
        response = connection.getresponse()
        return response.headers, response.read()


def control(url, **orders):
    return json.loads(send(url.replace("/mcp", "/control"), "POST", json.dumps(orders))[1])


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def approve(admin, path, **arguments):
    """What the person's browser is sent back with."""
    begun = admin.call(f"{path}/~authorize", **arguments)
    assert begun["status"] == "redirect"
    return send(begun["authorizationUrl"])[0]["Location"]


def come_back(admin, location, **changes):
    return admin.daemon.http("GET", f"/~oauth/callback?{urlencode(query_of(location) | changes)}", key=None)


def sign_in(admin, path, url, **config):
    admin.mount(path, "mcp", url=url, auth="oauth", **config)
    page = come_back(admin, approve(admin, path))
    assert (page.status, page.headers["Content-Type"]) == (200, "text/html; charset=utf-8"), page.text


def test_a_node_serves_once_a_person_has_signed_in(admin, path, url):
    admin.mount(path, "mcp", url=url, auth="oauth")
    assert f"POST /{path}/~authorize" in admin.post(f"{path}/protocol").json["message"]

    link = query_of(admin.call(f"{path}/~authorize")["authorizationUrl"])
    assert (link["code_challenge_method"], link["scope"], link["resource"]) == ("S256", "tools", url)
    assert link["redirect_uri"] == f"{admin.daemon.url}/~oauth/callback"

    assert come_back(admin, approve(admin, path)).status == 200
    assert f"{path}/add" in projected(admin)
    assert admin.call(f"{path}/protocol") == "2026-07-28"
    assert admin.call(f"{path}/test_headers", region=" 华东\r\n") == " 华东\r\n"
    assert admin.call(f"{path}/~authorize") == {"status": "authorized"}


def test_a_grant_survives_a_restart_and_is_stored_encrypted(admin, path, url):
    sign_in(admin, path, url)
    admin.daemon.restart()
    assert admin.call(f"{path}/add", a=1, b=2) == "3"
    kept = b"".join(file.read_bytes() for file in admin.daemon.directory.rglob("*") if file.is_file())
    assert not [token for token in control(url)["tokens"] if token.encode() in kept]
    assert admin.call("system/secret/list") == {"items": []}


def test_a_token_is_refreshed_before_it_expires(admin, path, url):
    control(url, lifetime=30)
    sign_in(admin, path, url)
    before = control(url, lifetime=3600)["refreshes"]
    assert at_once(lambda n: admin.call(f"{path}/add", a=n, b=0), range(8)) == list("01234567")
    assert control(url)["refreshes"] == before + 1


def test_a_revoked_token_is_refreshed_once_for_all_callers(admin, path, url):
    sign_in(admin, path, url)
    admin.help(path)
    before = control(url, revoke=["access"])["refreshes"]
    assert at_once(lambda n: admin.call(f"{path}/add", a=n, b=0), range(8)) == list("01234567")
    assert control(url)["refreshes"] == before + 1


def test_a_revoked_grant_asks_for_a_person_again(admin, path, url):
    sign_in(admin, path, url)
    control(url, revoke=["access", "refresh"])
    reply = admin.post(f"{path}/protocol")
    assert (error_of(reply), reply.json["retryable"]) == ((503, "unavailable"), False)
    assert "invalid_grant" in reply.text
    assert come_back(admin, approve(admin, path)).status == 200
    assert admin.call(f"{path}/add", a=1, b=2) == "3"


def test_a_changed_node_loses_its_grant_and_its_open_link(admin, path, url, scripted):
    sign_in(admin, path, url)
    admin.mount(f"{path}b", "mcp", url=url, auth="oauth")
    location, elsewhere = approve(admin, f"{path}b"), scripted()
    for changed in (path, f"{path}b"):
        admin.mount(changed, "mcp", url=elsewhere.url, auth="oauth")
    assert come_back(admin, location).status == 400
    assert {admin.post(f"{changed}/echo").status for changed in (path, f"{path}b")} == {503}
    assert not elsewhere.received


def test_a_link_works_once_and_only_as_it_was_issued(admin, path, url):
    admin.mount(path, "mcp", url=url, auth="oauth")
    location = approve(admin, path, redirectUri="http://localhost:7777/done")
    assert location.startswith("http://localhost:7777/done?")
    assert come_back(admin, location, state=query_of(location)["state"][:-2]).status == 400
    assert come_back(admin, location, iss="http://127.0.0.1:1").status == 400
    assert [come_back(admin, location).status for _ in range(2)] == [200, 400]


def test_a_callback_that_arrives_many_times_at_once_redeems_its_code_once(admin, path, url):
    admin.mount(path, "mcp", url=url, auth="oauth")
    pages = at_once(lambda location: come_back(admin, location).text, [approve(admin, path)] * 12)
    assert sorted("was used" in page for page in pages) == [False] + [True] * 11
    assert admin.call(f"{path}/add", a=1, b=2) == "3"


def test_a_refusal_is_shown_as_text(admin, url):
    admin.mount("<b>", "mcp", url=url, auth="oauth")
    page = come_back(admin, approve(admin, "<b>"), error="<script>")
    assert (page.status, "<script>" in page.text) == (400, False)
    assert "&lt;b&gt; is authorised" in come_back(admin, approve(admin, "<b>")).text


def test_a_client_registered_by_hand_uses_its_stored_secret(admin, path, url):
    client = {
        "client_id": "by-hand",
        "client_secret": "s3cret &=+",
        "token_endpoint_auth_method": "client_secret_post",
        "redirect_uris": [f"{admin.daemon.url}/~oauth/callback"],
        "scope": "tools",
    }
    control(url, client=client)
    admin.set_secret("client", client["client_secret"])
    sign_in(admin, path, url, oauthClient={"clientId": "by-hand", "clientSecretRef": "client"})
    assert admin.call(f"{path}/add", a=1, b=2) == "3"


def test_who_may_begin_and_where_it_may_lead(admin, path, url, scripted):
    admin.mount(path, "mcp", url=url, auth="oauth")
    assert admin.mint().post(f"{path}/~authorize").status == 404
    assert admin.mint(allow("**")).post(f"{path}/~authorize").status == 403
    for target in (
        "https://example.com/",
        "http://localhost@example.com/",
        "http://example.com\\@localhost/",
    ):
        assert admin.post(f"{path}/~authorize", {"redirectUri": target}).status == 400
    admin.mount(path, "mcp", url=scripted().url)
    assert admin.post(f"{path}/~authorize").status == 400


def test_a_server_cannot_borrow_the_metadata_of_another(admin, path, url, scripted):
    metadata = url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
    server = scripted()
    server.fault = lambda e: e.respond(401, WWW_Authenticate=f'Bearer resource_metadata="{metadata}"')
    admin.mount(path, "mcp", url=server.url, auth="oauth")
    reply = admin.post(f"{path}/~authorize")
    assert (reply.status, "another server" in reply.text) == (400, True)


@pytest.mark.programs
def test_replicas_redeem_a_code_once_and_share_each_refresh(tmp_path, postgres, url):
    with Replicas(tmp_path, postgres) as daemons:
        pair = [Client(daemon) for daemon in daemons]
        pair[0].mount("mail", "mcp", url=url, auth="oauth")
        location = approve(pair[0], "mail")
        assert (
            sorted(at_once(lambda replica: come_back(replica, location).status, pair * 4))
            == [200] + [400] * 7
        )
        assert [replica.call("mail/add", a=1, b=2) for replica in pair] == ["3", "3"]
        for callers in (pair[:1], pair[1:], pair * 4):
            before = control(url, revoke=["access"])["refreshes"]
            assert set(at_once(lambda replica: replica.call("mail/add", a=1, b=2), callers)) == {"3"}
            assert control(url)["refreshes"] == before + 1
        daemons[0].stop()
        control(url, revoke=["access"])
        assert pair[1].call("mail/add", a=1, b=2) == "3"
