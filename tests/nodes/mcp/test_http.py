"""Mounts of a scripted MCP server, which misbehaves as real ones have."""

import pytest

from tests.support import eventually
from tests.support.htbp import allow, error_of
from tests.support.mcp import at_once, call_tool, projected
from tests.support.mcp.scripted import echo, text

SECRET = "upstream-secret-4711"
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


def answering(result):
    return lambda exchange, arguments: result


def test_every_page_of_tools_is_listed_with_its_effect(admin, path, scripted):
    definitions = {
        "Look": {"annotations": {"readOnlyHint": True, "destructiveHint": True}},
        "wipe": {"annotations": {"destructiveHint": True}},
        "broken": {"description": 7},
    }
    server = scripted(dict.fromkeys(["Look", "wipe", "broken", "d", "e"], echo), definitions=definitions)
    admin.mount(path, "mcp", url=server.url)
    effects = {command["name"]: command.get("effect") for command in admin.help(path)["cmds"]}
    assert effects == {"look": "read", "wipe": "destructive", "d": None, "e": None}
    assert admin.call(f"{path}/look", text="called by its exact name") == "called by its exact name"


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({"content": [*text("a")["content"], *text("b")["content"]]}, "a\nb"),
        ({"content": [IMAGE]}, [IMAGE]),
        ({"content": [], "structuredContent": {"sum": 3}}, {"sum": 3}),
        ({**text("it broke"), "isError": True}, "it broke"),
    ],
)
def test_a_direct_call_reduces_the_result_to_one_value(admin, path, scripted, result, value):
    admin.mount(path, "mcp", url=scripted({"run": answering(result)}).url)
    assert admin.call(f"{path}/run") == value


def test_an_answer_counts_while_its_stream_stays_open(admin, path, scripted):
    def stream(exchange, arguments):
        exchange.event({"jsonrpc": "2.0", "id": "s1", "method": "ping"})
        exchange.event({"jsonrpc": "2.0", "id": "s2", "method": "sampling/createMessage"})
        exchange.answer(result=text("早"))
        server.ended.wait()

    server = scripted({"stream": stream})
    admin.mount(path, "mcp", url=server.url)
    assert admin.call(f"{path}/stream") == "早"
    eventually(lambda: len(server.heard(None)) == 2)
    replies = {message["id"]: message for _, message in server.heard(None)}
    assert (replies["s1"]["result"], replies["s2"]["error"]["code"]) == ({}, -32601)


def test_a_notice_of_changed_tools_is_acted_on(admin, path, scripted):
    def grow(exchange, arguments):
        server.tools["new"] = echo
        exchange.event({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        return text("grown")

    server = scripted({"grow": grow})
    admin.mount(path, "mcp", url=server.url)
    admin.call(f"{path}/grow")
    assert eventually(lambda: f"{path}/new" in projected(admin))


@pytest.mark.parametrize("status", [404, 400])
def test_f14_a_forgotten_session_is_opened_once_for_all_who_wait(admin, path, scripted, status):
    ran = []
    server = scripted(
        {"run": lambda _, given: ran.append(given["n"]) or text(str(given["n"]))}, stateful=True
    )
    admin.mount(path, "mcp", url=server.url)
    admin.call(f"{path}/run", n=-1)
    server.forgotten_status = status
    server.sessions.clear()
    server.received.clear()

    assert at_once(lambda n: admin.call(f"{path}/run", n=n), range(12)) == [str(n) for n in range(12)]
    assert sorted(ran) == list(range(-1, 12))
    [(headers, _)] = server.heard("initialize")
    assert "Mcp-Session-Id" not in headers


def test_f14_a_refused_request_is_sent_only_once_more(admin, path, scripted):
    server = scripted({"run": lambda exchange, _: exchange.respond(404)}, stateful=True)
    admin.mount(path, "mcp", url=server.url)
    assert error_of(admin.post(f"{path}/run")) == (500, "internal")
    assert len(server.heard("tools/call")) == 2


def test_each_owner_has_a_session_of_its_own_until_the_node_goes(admin, path, scripted):
    server = scripted({"whose": lambda exchange, _: text(exchange.session)}, stateful=True)
    admin.mount(path, "mcp", url=server.url)
    ann, ann_again, bob = (admin.mint(allow("**"), owner=owner) for owner in ("ann", "ann", "bob"))
    sessions = [client.call(f"{path}/whose") for client in (ann, bob, ann_again)]
    assert sessions[0] == sessions[2] != sessions[1]

    admin.help(path, "?refresh=1")
    assert server.heard("tools/list")[-1][0]["Mcp-Session-Id"] not in sessions
    admin.unmount(path)
    assert not server.sessions


def test_a_server_without_sessions_is_greeted_once(admin, path, scripted):
    server = scripted()
    admin.mount(path, "mcp", url=server.url)
    for owner in ("ann", "bob"):
        admin.mint(allow("**"), owner=owner).call(f"{path}/echo")
    assert len(server.heard("initialize")) == 1
    assert server.heard("tools/call")[-1][0]["MCP-Protocol-Version"] == "2025-06-18"


def end_the_stream(exchange):
    exchange.event({"jsonrpc": "2.0", "method": "notifications/message"})


@pytest.mark.parametrize("fail", [lambda e: e.drop(), end_the_stream, lambda e: e.respond(502)])
def test_f17_a_write_whose_answer_is_lost_runs_once(admin, path, scripted, fail):
    server = scripted({"write": lambda exchange, _: fail(exchange)}, stateful=True)
    admin.mount(path, "mcp", url=server.url)
    direct = admin.post(f"{path}/write").json
    assert (direct["code"], direct["retryable"]) == ("unavailable", False)
    assert "outcome is unknown" in direct["message"]
    assert len(server.heard("tools/call")) == 1

    result = call_tool(admin, f"{path}__write")["result"]
    assert (result["isError"], result["structuredContent"]) == (True, direct)
    assert len(server.heard("tools/call")) == 2


def test_a_stream_that_ends_early_is_resumed(admin, path, scripted):
    def slow(exchange, arguments):
        server.unfinished.append({"jsonrpc": "2.0", "id": exchange.message["id"], "result": text("later")})
        end_the_stream(exchange)

    server = scripted({"slow": slow})
    admin.mount(path, "mcp", url=server.url)
    assert admin.call(f"{path}/slow") == "later"
    assert len(server.heard("tools/call")) == 1


def test_a_read_whose_answer_is_lost_may_be_retried(admin, path, scripted):
    definitions = {"look": {"annotations": {"readOnlyHint": True}}}
    server = scripted({"look": lambda exchange, _: exchange.drop()}, definitions=definitions)
    admin.mount(path, "mcp", url=server.url)
    assert admin.post(f"{path}/look").json["retryable"] is True


def test_an_oversized_result_is_refused(admin, path, scripted):
    admin.mount(path, "mcp", url=scripted({"big": answering(text("x" * (17 << 20))), "echo": echo}).url)
    assert "16 MiB" in admin.post(f"{path}/big").json["message"]
    assert admin.call(f"{path}/echo", text="next") == "next"


def test_the_secret_goes_upstream_and_the_callers_key_and_cookies_do_not(admin, path, scripted):
    server = scripted({"run": lambda e, _: e.answer({"Set-Cookie": "who=ann"}, result=text("ok"))})
    admin.set_secret("mcp", SECRET)
    admin.mount(path, "mcp", url=server.url, authRef="mcp", headers={"AUTHORIZATION": "no", "X-Team": "7"})
    admin.call(f"{path}/run")
    admin.post(f"{path}/run", Cookie="mine=1")
    for _, headers, _ in server.received:
        assert headers.get_all("Authorization") == [f"Bearer {SECRET}"]
        assert (headers["X-Team"], headers["Cookie"]) == ("7", None)


def test_a_missing_secret_sends_nothing(admin, path, scripted):
    server = scripted()
    admin.mount(path, "mcp", url=server.url, authRef="never-set")
    assert error_of(admin.post(f"{path}/echo")) == (503, "unavailable")
    assert not server.received


def test_no_error_or_redirect_spreads_the_secret(admin, path, scripted):
    elsewhere = scripted()
    quoted = f"bad argument for {SECRET}"
    tools = {
        "page": lambda e, _: e.respond(500, quoted.encode()),
        "garbage": lambda e, _: e.respond(200, quoted.encode()),
        "fault": lambda e, _: e.answer(error={"code": -32603, "message": quoted}),
        "params": lambda e, _: e.answer(error={"code": -32602, "message": quoted, "data": quoted}),
        "moved": lambda e, _: e.respond(307, Location=elsewhere.url),
    }
    admin.set_secret("mcp", SECRET)
    admin.mount(path, "mcp", url=scripted(tools).url, authRef="mcp")
    replies = {name: admin.post(f"{path}/{name}") for name in tools}
    assert [reply.status for reply in replies.values()] == [503, 500, 500, 400, 500]
    assert "bad argument for [secret]" in replies["params"].text
    assert SECRET not in admin.daemon.log + "".join(reply.text for reply in replies.values())
    assert not elsewhere.received


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"url": "ftp://127.0.0.1/"}, "url"),
        ({"headers": {"X-A": "a\r\nX-B: b"}}, "line break"),
        ({"headers": {"mcp-session-id": "mine"}}, "mcp-session-id"),
        ({"oauthClient": {"clientId": "us"}}, "oauthClient"),
        ({"auth": "oauth", "oauthClient": {"clientId": "us", "clientSecret": "inline"}}, "clientSecret"),
        ({"command": ["sh"]}, "command"),
    ],
)
def test_a_broken_config_is_refused_with_the_cause(admin, path, scripted, config, cause):
    reply = admin.register(path, "mcp", **{"url": scripted().url, **config})
    assert error_of(reply) == (400, "invalid_argument")
    assert cause in reply.json["message"]


@pytest.mark.parametrize(
    ("status", "cause"), [(404, "HTTP 404"), (200, "handshake"), (401, "credential"), (307, "redirects")]
)
def test_a_url_that_cannot_work_is_refused_at_mount(admin, path, scripted, status, cause):
    server = scripted()
    server.fault = lambda exchange: exchange.respond(status, b"<html>", WWW_Authenticate='Basic realm="é"')
    reply = admin.register(path, "mcp", url=server.url)
    assert error_of(reply) == (400, "invalid_argument")
    assert cause in reply.json["message"]


def test_a_name_that_resolves_to_a_private_address_is_refused_at_mount(admin, path, scripted):
    # The C library reads this host as 127.0.0.1, which shows only when it is resolved.
    url = f"https://2130706433:{scripted().server_port}/mcp"
    reply = admin.mint(allow(path, "read", "register")).register(path, "mcp", url=url)
    assert (reply.status, "`admin`" in reply.text) == (400, True)


@pytest.mark.parametrize(("count", "status", "logged"), [(10_000, 200, 1), (10_001, 500, 0)])
def test_a_flood_of_malformed_tools_costs_little(admin, path, scripted, count, status, logged):
    server = scripted()
    admin.mount(path, "mcp", url=server.url)
    server.fault = lambda exchange: exchange.answer(result={"tools": [1] * count})
    before = admin.daemon.log.count("malformed MCP tool")
    assert admin.get(f"{path}/~help").status == status
    assert admin.daemon.log.count("malformed MCP tool") == before + logged


def test_a_server_that_was_down_at_mount_serves_once_it_is_up(admin, path, scripted):
    server = scripted()
    server.fault = lambda exchange: exchange.respond(503)
    admin.mount(path, "mcp", url=server.url)
    assert admin.post(f"{path}/echo").json["retryable"] is True
    server.fault = None
    assert admin.call(f"{path}/echo", text="up") == "up"


def test_a_failed_handshake_leaves_a_write_safe_to_retry(admin, path, scripted):
    server = scripted(stateful=True)
    admin.mount(path, "mcp", url=server.url)
    admin.call(f"{path}/echo")
    server.fault = lambda exchange: exchange.drop()
    assert admin.mint(allow("**"), owner="new").post(f"{path}/echo").json["retryable"] is True


def test_a_request_names_its_client_unless_the_mount_does(admin, path, scripted):
    for headers, client in [({}, "xwbridge/"), ({"user-agent": "mine"}, "mine")]:
        server = scripted()
        admin.mount(path, "mcp", url=server.url, headers=headers)
        admin.call(f"{path}/echo")
        [(sent, _)] = server.heard("tools/call")
        assert [name.startswith(client) for name in sent.get_all("User-Agent")] == [True]
        assert sent["Accept-Encoding"] == "identity"
