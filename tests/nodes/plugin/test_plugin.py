import json
from base64 import urlsafe_b64decode
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support import free_port
from tests.support.files import unique
from tests.support.htbp import Client, allow, error_of, ok
from tests.support.upstream import DROP, Upstream

NO_AUTH = {"auth": {"kind": "none"}}
TOOLS = {"id": "tools", "profile": "tools/v1"}
CONTEXT = {"id": "files", "profile": "context/v1"}


def decoded(request, header):
    return urlsafe_b64decode(request.headers[header] + "==").decode()


def failure(status, code, message="no", retryable=False):
    return status, {}, json.dumps({"code": code, "message": message, "retryable": retryable}).encode()


class Plugin(Upstream):
    """`answer` takes each request but those for the list of tools."""

    def __init__(self, admin):
        self.admin, self.id, self.exports = admin, unique("plugin"), [TOOLS | NO_AUTH]
        self.answer = lambda request: request.json["arguments"]
        super().__init__(
            {
                "/health": lambda _: {"healthy": True},
                "/~describe": lambda _: {"protocolVersion": "plugin/v2", "exports": self.exports},
                "/": self._serve,
            }
        )

    def _serve(self, request):
        if request.json == {"tool": "list", "arguments": {}}:
            return [{"name": "Look", "effect": "read", "inputSchema": {"type": "object"}}, {"name": "send"}]
        return self.answer(request)

    @property
    def calls(self):
        return [request for request in self.at("/") if request.json["tool"] == "call"]

    def manifest(self, **fields):
        return {
            "id": self.id,
            "protocolVersion": "plugin/v2",
            "endpoint": self.url,
            "healthPath": "/health",
            "enabled": True,
            "auth": {"kind": "platform-token"},
        } | fields

    def register(self, *exports, **fields):
        self.exports = list(exports) or self.exports
        return self.admin.call("system/plugin/write", **self.manifest(**fields))

    def update(self, **patch):
        return self.admin.call("system/plugin/update", id=self.id, patch=patch)

    def mount(self, kind="tool", **config):
        return self.admin.mount(unique(kind), kind, provider=self.id, **config)["path"]

    def refusal(self, kind="tool", **config):
        reply = self.admin.register("refused", kind, provider=self.id, **config)
        assert error_of(reply) == (400, "invalid_argument")
        return reply.json["message"]


@pytest.fixture
def plugin(admin):
    with Plugin(admin) as plugin:
        yield plugin


def test_registering_shows_the_exports_and_the_token_once(admin, plugin):
    written = plugin.register()
    view = plugin.manifest() | {"exports": plugin.exports}
    assert written == view | {"pluginToken": written["pluginToken"]}
    assert admin.call("system/plugin/get", id=plugin.id) == view
    assert view in admin.call("system/plugin/list", opts={"limit": 200})["items"]
    assert [request.headers["Authorization"] for request in plugin.seen] == [None, None]
    assert admin.call("system/plugin/health", id=plugin.id)["healthy"] is True
    plugin.routes["/health"] = lambda _: {"healthy": "yes"}
    assert admin.call("system/plugin/health", id=plugin.id)["healthy"] is False


def test_the_token_grants_nothing_and_dies_with_its_registration(admin, plugin):
    first = Client(admin.daemon, plugin.register()["pluginToken"])
    assert first.help().get("children", []) == []
    assert "pluginToken" not in plugin.update(enabled=False)
    assert first.get("~help").status == 200
    second = Client(admin.daemon, plugin.register()["pluginToken"])
    assert (first.get("~help").status, second.get("~help").status) == (401, 200)
    assert [admin.call("system/plugin/delete", id=plugin.id) for _ in range(2)] == [{"ok": True}] * 2
    assert second.get("~help").status == 401


@pytest.mark.parametrize(
    "exports",
    [
        [],
        [TOOLS],
        [TOOLS | NO_AUTH] * 2,
        [TOOLS | NO_AUTH | {"credentialFields": [{"key": "a"}]}],
        [TOOLS | NO_AUTH | {"credentialProbe": "Look"}],
        [CONTEXT | {"credentialFields": [{"key": "a"}]}],
        [CONTEXT | NO_AUTH | {"methods": ["fly"]}],
        [CONTEXT | NO_AUTH | {"methods": ["get"], "capabilities": ["search"]}],
    ],
)
def test_a_bad_description_is_refused(admin, plugin, exports):
    plugin.exports = exports
    assert error_of(admin.post("system/plugin/write", plugin.manifest())) == (400, "invalid_argument")
    assert error_of(admin.post("system/plugin/get", {"id": plugin.id})) == (404, "not_found")


def test_a_bad_manifest_is_refused(admin, plugin):
    for fields in ({"id": "-a"}, {"id": "s3"}, {"endpoint": "binding:a"}, {"healthPath": "x"}, {"extra": 1}):
        assert error_of(admin.post("system/plugin/write", plugin.manifest(**fields))) == (
            400,
            "invalid_argument",
        )
    down = plugin.manifest(endpoint=f"http://127.0.0.1:{free_port()}")
    assert error_of(admin.post("system/plugin/write", down)) == (503, "unavailable")


def test_a_call_carries_the_caller_but_not_their_key(admin, plugin):
    token = plugin.register(TOOLS | {"auth": {"kind": "single"}})["pluginToken"]
    admin.set_secret("vendor", "vendor-credential\n")
    path = plugin.mount(authRef="vendor", providerConfig={"region": "欧洲"})
    caller = admin.mint(allow(f"{path}/**"), owner="agent:ann")
    assert caller.call(f"{path}/look", q=2**70) == {"name": "Look", "args": {"q": 2**70}}
    [request] = plugin.calls
    context = json.loads(decoded(request, "X-TB-Context"))
    assert context == {
        "keyId": caller.key_id,
        "owner": "agent:ann",
        "scopes": [allow(f"{path}/**")],
        "traceId": context["traceId"],
        "mountPath": path,
        "mountConfig": {"region": "欧洲"},
        "exportId": "tools",
    }
    assert request.headers["Authorization"] == f"Bearer {token}"
    assert decoded(request, "X-TB-Upstream-Auth") == "vendor-credential"
    assert caller.key not in str(request.headers)
    assert error_of(caller.post(f"{path}/absent")) == (404, "not_found")


def test_a_result_gives_its_content_directly_and_all_of_itself_through_mcp(admin, plugin):
    plugin.register()
    path = plugin.mount()
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    plugin.answer = lambda _: {"content": "A cat", "isError": True, "contentBlocks": [image]}
    caller = admin.mint(allow(f"{path}/**"))
    reply = caller.post(f"{path}/look")
    assert (ok(reply), reply.headers["X-Tool-Error"], admin.outcome_of(reply)) == (
        "A cat",
        "true",
        "tool_error",
    )

    def mcp(method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return ok(caller.post("~mcp", message, accept="application/json, text/event-stream"))["result"]

    name = next(tool["name"] for tool in mcp("tools/list")["tools"] if "look" in tool["name"])
    assert mcp("tools/call", name=name) == {"content": [image], "isError": True}
    plugin.answer = lambda _: {"content": {"n": 1}}
    result = mcp("tools/call", name=name)
    assert (json.loads(result["content"][0]["text"]), result["structuredContent"]) == ({"n": 1}, {"n": 1})


def test_a_passing_failure_is_tried_once_more_under_the_same_id(admin, plugin):
    plugin.register()
    path, answers = plugin.mount(), [DROP, {"content": "sent"}]
    plugin.answer = lambda _: answers.pop(0)
    assert admin.call(f"{path}/send") == "sent"
    assert len(plugin.calls) == 2
    assert len({request.headers["X-TB-Request-Id"] for request in plugin.calls}) == 1


@pytest.mark.parametrize(
    "answer", [DROP, (502, {}, b"internal detail"), failure(503, "unavailable", retryable=True)]
)
def test_the_caller_is_told_to_retry_only_a_read(admin, plugin, answer):
    plugin.register()
    path, plugin.answer = plugin.mount(), lambda _: answer
    replies = [admin.post(f"{path}/{tool}") for tool in ("look", "send")]
    assert [(reply.status, reply.json["retryable"]) for reply in replies] == [(503, True), (503, False)]
    assert "internal detail" not in replies[0].text
    assert len(plugin.calls) == 4


def test_an_error_passes_through_without_the_credential(admin, plugin):
    plugin.register(TOOLS | {"credentialFields": [{"key": "account"}, {"key": "apiKey"}]})
    admin.set_secret("fields", '{"account": "acme-eu", "apiKey": "acme-eu-123456"}')
    path = plugin.mount(authRef="fields")
    plugin.answer = lambda _: failure(409, "conflict", "acme-eu-123456 is in use")
    reply = admin.post(f"{path}/send")
    assert (reply.status, reply.json["message"], len(plugin.calls)) == (409, "[secret] is in use", 1)


def test_a_mebibyte_is_the_limit_each_way(admin, plugin):
    plugin.register()
    path, plugin.answer = plugin.mount(), lambda _: "x" * 2**20
    assert error_of(admin.post(f"{path}/send", {"text": "x" * 2**20})) == (400, "invalid_argument")
    assert error_of(admin.post(f"{path}/send")) == (503, "unavailable")
    assert len(plugin.calls) == 1


def test_a_mount_must_suit_its_export(admin, plugin):
    assert "no such plugin" in plugin.refusal()
    needs = {"credentialFields": [{"key": "user"}], "mountConfigFields": [{"key": "site", "required": True}]}
    plugin.register(TOOLS | needs, CONTEXT | NO_AUTH)
    admin.set_secret("text", "plain")
    admin.set_secret("user", '{"user": "ann"}')
    assert "tools, files" in plugin.refusal()
    assert "context/v1" in plugin.refusal(export="files")
    assert "no credential" in plugin.refusal("context", export="files", authRef="text")
    assert "`authRef`" in plugin.refusal(export="tools")
    assert "JSON object with user" in plugin.refusal(export="tools", authRef="text")
    assert "`site`" in plugin.refusal(export="tools", authRef="user")
    plugin.mount(export="tools", authRef="user", providerConfig={"site": "a"})


def test_the_credential_is_tried_at_mount(admin, plugin):
    plugin.register(TOOLS | {"auth": {"kind": "single"}, "credentialProbe": "Look"})
    plugin.answer = lambda r: (
        1 if decoded(r, "X-TB-Upstream-Auth") == "good" else failure(401, "permission_denied")
    )
    admin.set_secret("probed", "bad")
    assert "refused" in plugin.refusal(authRef="probed")
    admin.set_secret("probed", "good")
    plugin.mount(authRef="probed")
    plugin.register(TOOLS | {"auth": {"kind": "single"}, "credentialProbe": "send"})
    assert "only reads" in plugin.refusal(authRef="probed")
    assert {request.json["arguments"]["name"] for request in plugin.calls} == {"Look"}


def test_mounts_follow_their_plugin_and_survive_a_restart(admin, plugin):
    plugin.register()
    path = plugin.mount()
    admin.call(f"{path}/send")
    plugin.update(enabled=False)
    assert "disabled" in admin.post(f"{path}/send").json["message"]
    admin.set_secret("shared", "shared-token")
    with Plugin(admin) as moved:
        plugin.update(enabled=True, endpoint=moved.url, auth={"kind": "bearer", "secretRef": "shared"})
        admin.daemon.restart()
        admin.call(f"{path}/send")
        assert moved.calls[0].headers["Authorization"] == "Bearer shared-token"
        admin.call("system/plugin/delete", id=plugin.id)
        assert error_of(admin.post(f"{path}/send")) == (503, "unavailable")
    assert (len(plugin.calls), len(moved.calls)) == (1, 1)


def test_sending_a_secret_to_a_plugin_needs_admin_on_secrets(admin, plugin):
    bearer = {"kind": "bearer", "secretRef": "shared"}
    plugin.register(auth=bearer)
    keeper = admin.mint(allow("system/plugin", "read", "admin"))
    moving = {"id": plugin.id, "patch": {"endpoint": f"{plugin.url}/elsewhere"}}
    assert error_of(keeper.post("system/plugin/write", plugin.manifest(auth=bearer))) == (
        403,
        "permission_denied",
    )
    assert error_of(keeper.post("system/plugin/update", moving)) == (403, "permission_denied")


def test_a_context_offers_the_verbs_that_its_plugin_has(admin, plugin):
    plugin.register(CONTEXT | NO_AUTH | {"capabilities": ["search"]})
    path, frozen = plugin.mount("context"), plugin.mount("context", readOnly=True)
    assert [cmd["name"] for cmd in admin.help(path)["cmds"]] == ["list", "get", "search", "write", "update"]
    assert ok(admin.get(f"{path}/~describe")) == {"kind": "context", "capabilities": ["search"]}
    assert admin.call(f"{path}/list", opts={"limit": 5}) == {"path": "", "opts": {"limit": 5}}
    assert admin.call(f"{path}/write", path="./a//b", entry={"content": None}) == {
        "path": "a/b",
        "entry": {"content": None},
    }
    assert admin.call(f"{path}/update", path="a", patch={"metadata": {}}) == {
        "path": "a",
        "patch": {"metadata": {}},
    }
    sent = len(plugin.seen)
    assert error_of(admin.post(f"{path}/delete", {"path": "a"})) == (400, "invalid_argument")
    assert error_of(admin.post(f"{path}/get", {"path": "../a"})) == (400, "invalid_argument")
    assert error_of(admin.post(f"{path}/search", {"query": "a", "opts": {"mode": "semantic"}}))[0] == 400
    assert error_of(admin.post(f"{frozen}/write", {})) == (403, "permission_denied")
    assert len(plugin.seen) == sent
    plugin.register(CONTEXT | NO_AUTH | {"methods": ["get"]})
    assert [cmd["name"] for cmd in admin.help(path)["cmds"]] == ["get"]


def test_oauth_signs_in_and_refreshes_a_token_that_the_plugin_refuses(admin, plugin):
    tokens = iter(("first-token", "second-token"))
    plugin.routes["/token"] = lambda _: {"access_token": next(tokens), "refresh_token": "again"}
    urls = {"authorizationUrl": f"{plugin.url}/login", "tokenUrl": f"{plugin.url}/token"}
    plugin.register(TOOLS | {"oauth": urls | {"scopes": ["a", "b"], "scopeSeparator": ","}})
    admin.set_secret("app", '{"clientId": "id", "clientSecret": "hush"}')
    path = plugin.mount(authRef="app")
    assert "~authorize" in admin.post(f"{path}/send").json["message"]

    asked = parse_qs(urlsplit(admin.call(f"{path}/~authorize")["authorizationUrl"]).query)
    assert (asked["client_id"], asked["scope"]) == (["id"], ["a,b"])
    assert (
        admin.daemon.http("GET", f"/~oauth/callback?code=c&state={asked['state'][0]}", key=None).status == 200
    )
    assert b"client_secret=hush" in plugin.at("/token")[0].body

    plugin.answer = lambda r: (
        1 if decoded(r, "X-TB-Upstream-Auth") == "second-token" else failure(401, "permission_denied")
    )
    assert admin.call(f"{path}/send") == 1
    assert len({request.headers["X-TB-Request-Id"] for request in plugin.calls}) == 2
