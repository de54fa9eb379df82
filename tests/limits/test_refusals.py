"""Input past a limit of size, nesting or count is refused in time and memory, and by the limit's name."""

import json

import pytest
from websockets.exceptions import ConnectionClosed

from tests.support.app import App
from tests.support.devices import ScriptedDevice, device_key, tools
from tests.support.htbp import Client, http_tool
from tests.support.upstream import Upstream

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]

MIB = 1 << 20
RPC_PATHS = "/acp/rpc", "/gateway/openclaw", "/~mcp"


@pytest.fixture(scope="module")
def admin(capped):
    admin = Client(capped)
    with Upstream({"/huge": lambda request: (200, {}, bytes(17 * MIB))}) as upstream:
        offered = [http_tool("echo"), http_tool("get", method="GET"), http_tool("huge", "/huge")]
        admin.mount("web", "http", endpoint=upstream.url, tools=offered)
        admin.mount("notes", "context", provider="storage")
        admin.mount("skills", "skillhub", provider="storage")
        device = ScriptedDevice(device_key(admin, "pi"), "pi")
        device.hello(tools("t", "work mailbox"))
        yield admin
        device.socket.close()


def entry(path="a", **fields):
    return {"path": path, "entry": {"content": "x", "contentType": "text/plain", **fields}}


def skill(front_matter="name: a\ndescription: b", others=0):
    files = [{"path": f"{number}.txt", "content": "x"} for number in range(others)]
    return {"files": [{"path": "SKILL.md", "content": f"---\n{front_matter}\n---\n"}, *files]}


def node(description="A node", schema=""):
    offered = [http_tool("a", inputSchema={"description": schema})]
    config = {"kind": "http", "endpoint": "http://127.0.0.1:1", "tools": offered}
    return {"path": "big", "kind": "http", "description": description, "config": config}


#: A path, a body for it, and what the refusal must say.
CALLS = {
    "path segments": ("a/" * 33 + "b", dict, "32 segments"),
    "path length": ("a" * 1025, dict, "1024 characters"),
    "node": ("big/~register", lambda: node(schema="x" * 5 * MIB), "4 MiB"),
    "description": ("big/~register", lambda: node("x" * 4001), "4000"),
    "query": ("~search", lambda: {"query": "x" * 60 * MIB}, "1024"),
    "terms": ("~search", lambda: {"query": " ".join(f"w{n}" for n in range(33))}, "32"),
    "feedback": ("web/~feedback", lambda: {"title": "x" * 81, "detail": "y"}, "80 characters"),
    "url": ("web/get", lambda: {"q": "%" * 60 * MIB}, "32 KiB"),
    "answer": ("web/huge", dict, "16 MiB"),
    "secret": ("system/secret/set", lambda: {"name": "a", "value": "x" * 65537}, "65536"),
    "scopes": (
        "system/sk/write",
        lambda: {"owner": "a", "scopes": [{"pattern": "a", "actions": ["read"]}] * 1001},
        "1000",
    ),
    "object": ("system/store/create_upload", lambda: {"contentType": "a/b", "size": 1 << 40}, "268435456"),
    "entry path": ("notes/write", lambda: entry("a" * 1025), "1024"),
    "metadata": ("notes/write", lambda: entry(metadata={"a": "x" * 17_000}), "16384"),
    "skill files": ("skills/publish", lambda: skill(others=1000), "1000"),
    "front matter": ("skills/publish", lambda: skill("name: " + "a" * 17_000), "16384"),
    "front matter nesting": ("skills/publish", lambda: skill("name: " + "[" * 8000), "200 brackets"),
    "operation": ("device/pi/t/work", lambda: {"~delivery": "mailbox", "a": "x" * MIB}, "256 KiB"),
    "time to live": ("device/pi/t/work?ttlSeconds=604801", lambda: {"~delivery": "mailbox"}, "604800"),
}

TURNS = {
    "session id": ({"sessionId": "x" * 513}, "512"),
    "directory": ({"workingDirectory": "x" * 4097}, "4096"),
    "attachments": ({"inlineAttachments": [{"content": ""}] * 257}, "256"),
    "members": ({"routing": {"steps": [{"providerId": "agent"}] * 17}}, "16"),
    "replies": ({"routing": {"maxTurns": 65}}, "64"),
    "skills": ({"selectedSkills": ["a"] * 257}, "256"),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_past_a_limit(admin, name):
    path, body, limit = CALLS[name]
    reply = admin.post(path, body())
    assert reply.status in (400, 429, 503)
    assert limit in reply.json["message"]
    assert len(reply.body) < 1000


@pytest.mark.parametrize("name", TURNS)
def test_a_turn_past_a_limit(capped, name):
    params, limit = TURNS[name]
    assert f"<= {limit}" in App(capped).thread("agent").send("SAY hi", **params).error["message"]


@pytest.mark.parametrize("path", [*RPC_PATHS, "/web/echo"])
def test_a_body_is_refused_by_its_head(admin, path):
    reply = admin.post(path, b"", **{"Content-Length": str(1 << 40)})
    assert (reply.status, "64 MiB" in reply.text) == (413, True)


def test_a_websocket_message_without_end(capped):
    with App(capped).socket() as socket, pytest.raises(ConnectionClosed, match="64 MiB"):
        socket.send(iter(lambda: "x" * MIB, None))


@pytest.mark.parametrize("path", [*RPC_PATHS, "/web/echo", "/~search"])
@pytest.mark.parametrize("value", [b"{}", b"[" * 300 + b"]" * 300], ids=["objects", "arrays"])
def test_tiny_values_that_would_swell(admin, path, value):
    values = (value + b",") * (60 * MIB // (len(value) + 1))
    reply = admin.post(path, b'{"id": 1, "error": {"data": [%b 0]}}' % values)
    assert (reply.status, "at most 2000000 JSON values" in reply.text) == (400, True)


def test_commas_in_text_are_no_values(admin):
    text = 'a,"[{\\' * MIB
    assert json.loads(admin.call("web/echo", text=text)["body"]) == {"text": text}


@pytest.mark.parametrize("path", [*RPC_PATHS, "/web/echo"])
def test_nesting(admin, path):
    nested = b"[" * 500_000 + b"]" * 500_000
    reply = admin.post(path, b'{"id": 1, "method": "ping", "params": {"a": %b}}' % nested)
    assert (reply.status, "nested too deeply" in reply.text) == (400, True)


@pytest.mark.parametrize("prompt", ["FLOOD", "HUGE 65"])
def test_an_agent_that_says_too_much(capped, prompt):
    thread = App(capped).thread("agent")
    assert "64 MiB" in thread.say(prompt)["error"]
    assert thread.say("SAY next")["output"] == "next"


def test_a_head(admin):
    reply = admin.get("~help", Padding="x" * (17 << 10))
    assert (reply.status, "16 KiB" in reply.text) == (431, True)
