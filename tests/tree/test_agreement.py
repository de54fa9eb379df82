"""Help, tree, search, a direct call and `/~mcp` agree on what any key may see and do."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.daemon import Daemon
from tests.support.htbp import Client, http_tool, ok
from tests.support.mcp import call_tool, projected
from tests.support.mcp.scripted import ScriptedServer, echo
from tests.support.upstream import Upstream

TOOLS = ("x", "y.z")
NODES = {"a": "http", "a/b": "mcp", "b/a": "http"}
COMMANDS = [f"{node}/{tool}" for node in NODES for tool in TOOLS]

patterns = st.one_of(
    st.sampled_from(["**", "a/**", "b/**", "b", *NODES, *COMMANDS]),
    st.lists(st.sampled_from(["a", "B", "*", "**", *TOOLS]), min_size=1, max_size=3).map("/".join),
)
actions = st.sampled_from([["read", "call"], ["read"], ["call"], ["write", "admin"]])
effects = st.sampled_from(["allow", "deny"])
scopes = st.fixed_dictionaries({"pattern": patterns, "actions": actions, "effect": effects})
# Most keys start with wide rights, or nearly all would see nothing.
wide = st.sampled_from(["**", "a/**", "*/*", "nowhere"]).map(
    lambda pattern: {"pattern": pattern, "actions": ["read", "call"], "effect": "allow"}
)


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("daemon"))
    with daemon, Upstream() as web, ScriptedServer(dict.fromkeys(TOOLS, echo)) as server:
        client = Client(daemon)
        tools = [http_tool(name, description="Scripted") for name in TOOLS]
        configs = {"http": {"endpoint": web.url, "tools": tools}, "mcp": {"url": server.url}}
        for node, kind in NODES.items():
            client.mount(node, kind, **configs[kind])
        client.names = {command: tool["name"] for command, tool in projected(client).items()}
        yield client


def matches(pattern, path):
    if pattern[:1] == ["**"]:
        return any(matches(pattern[1:], path[start:]) for start in range(len(path) + 1))
    if not pattern or not path:
        return pattern == path
    return pattern[0] in ("*", path[0]) and matches(pattern[1:], path[1:])


class Rules:
    """The manual's rules, written out apart from the daemon's."""

    def __init__(self, scopes):
        self.scopes = scopes

    def says(self, effect, action, path):
        return any(
            matches(scope["pattern"].lower().split("/"), path.split("/"))
            for scope in self.scopes
            if scope["effect"] == effect and action in scope["actions"]
        )

    def may(self, action, node, path=None):
        denied = self.says("deny", action, node) or self.says("deny", action, path or node)
        return self.says("allow", action, node) and not denied

    def status(self, command):
        node = command.rpartition("/")[0]
        return 404 if not self.may("read", node, command) else 200 if self.may("call", node, command) else 403

    def lists(self, node):
        return self.may("read", node) and (node not in NODES or self.may("call", node))


def outlined(outline):
    return {path for child in outline.get("children", ()) for path in (child["path"], *outlined(child))}


def ours(paths):
    return {path for path in paths if not path.startswith("system")}


@settings(max_examples=60)
@given(wide, st.lists(scopes, max_size=3))
def test_every_surface_agrees(admin, first, rest):
    user, rules = admin.mint(first, *rest), Rules([first, *rest])
    statuses = {command: rules.status(command) for command in COMMANDS}
    usable = {command for command, status in statuses.items() if status == 200}

    assert {command: user.post(command).status for command in COMMANDS} == statuses
    assert ours(projected(user)) == usable
    assert {command for command in COMMANDS if "result" in call_tool(user, admin.names[command])} == usable
    by_path = {command: call_tool(user, "tb_call", {"path": command}, "?mode=search") for command in COMMANDS}
    assert {command for command, reply in by_path.items() if "isError" not in reply["result"]} == usable
    assert {f"{hit['path']}/{hit['tool']['name']}" for hit in user.search("scripted")["items"]} == usable

    helps = {node: user.get(f"{node}/~help") for node in NODES}
    assert {node for node in NODES if helps[node].status == 200} == {n for n in NODES if rules.may("read", n)}
    assert {c["path"][1:] for node in NODES if rules.lists(node) for c in helps[node].json["cmds"]} == usable

    listed = {node for node in (*NODES, "b") if rules.lists(node) and rules.lists(node.partition("/")[0])}
    assert ours(outlined(ok(user.get("~tree")))) == listed
    assert ours(child["path"] for child in user.help().get("children", ())) == listed & {"a", "b"}
