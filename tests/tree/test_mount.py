"""Nodes whose tools come from an upstream that may be slow, down or changing."""

import json

import pytest
from twisted.internet.defer import Deferred

from tests.support.tree import ADMIN, Tools, key_with, tool
from xwbridge.access.scopes import Scope
from xwbridge.tree.errors import HtbpError, unavailable
from xwbridge.tree.mount import (
    BACK_OFF_SECONDS,
    CACHE_SECONDS,
    FETCH_SECONDS,
    PATIENCE_AFTER_FAILURE_SECONDS,
    PATIENCE_SECONDS,
    Mount,
)
from xwbridge.tree.node import Node, Virtualize
from xwbridge.tree.search import SearchOptions


class Remote(Tools):
    """Gives `answer`: a list of tools, an error to raise, or None for silence."""

    def __init__(self, answer):
        super().__init__(None)
        self.answer, self.asked, self.events = answer, [], []

    def start(self, commands_changed):
        self.changed = commands_changed

    async def fetch_commands(self):
        self.asked.append(reply := Deferred())
        if self.answer is not None:
            reply.errback(self.answer) if isinstance(self.answer, Exception) else reply.callback(self.answer)
        return await reply

    async def close(self):
        self.events.append("closed")

    async def retire(self, removed):
        self.events.append("removed" if removed else "replaced")


def names(parts):
    parts.finish(parts.tree.settle(ADMIN))
    return sorted(command.name for _, command in parts.tree.callable_commands(ADMIN))


def test_dead_and_silent_upstreams_hold_up_one_search_briefly_and_hide_no_healthy_tool(parts):
    for path, answer in {"good": [tool("find")], "dead": unavailable("refused"), "silent": None}.items():
        parts.mount(path, Remote(answer))
    searching = parts.begin(parts.search.run(ADMIN, "find", SearchOptions()))
    parts.clock.advance(PATIENCE_SECONDS)
    assert [json.loads(bytes(hit))["path"] for hit in searching[0].items] == ["good"]
    calls = [parts.begin(parts.tree.resolve(ADMIN, f"{path}/find")) for path in ("dead", "silent")]
    for seconds in (0, FETCH_SECONDS, BACK_OFF_SECONDS):
        parts.clock.advance(seconds)
        settling = parts.begin(parts.tree.settle(ADMIN))
        parts.clock.advance(PATIENCE_AFTER_FAILURE_SECONDS)
        assert settling == [None]
        assert names(parts) == ["find"]
    assert [outcome.value.code for [outcome] in calls] == ["unavailable"] * 2


def test_callers_share_one_fetch_and_its_answer_is_kept_for_a_while(parts):
    parts.mount("a", remote := Remote(None))
    calls = [parts.begin(parts.tree.resolve(ADMIN, "a/old")) for _ in range(3)]
    remote.asked[0].callback([tool("old")])
    assert [command.name for [command] in calls] == ["old"] * 3
    remote.answer = [tool("new")]
    assert names(parts) == ["old"]
    parts.clock.advance(CACHE_SECONDS)
    assert names(parts) == ["new"]
    assert len(remote.asked) == 2


def test_a_shorter_cache_time_also_ends_the_lists_that_are_kept(parts):
    parts.mount("a", remote := Remote([tool("old")]))
    assert names(parts) == ["old"]
    remote.answer = [tool("new")]
    parts.registry.cache_tools_for(2)
    assert names(parts) == ["new"]
    remote.answer = [tool("newer")]
    assert names(parts) == ["new"]
    parts.clock.advance(2)
    assert names(parts) == ["newer"]


def test_a_change_announced_during_a_fetch_is_not_lost(parts):
    parts.mount("a", remote := Remote(None))
    parts.begin(parts.tree.settle(ADMIN))
    remote.changed()
    remote.asked[0].callback([tool("old")])
    remote.answer = [tool("new")]
    assert names(parts) == ["new"]


def test_an_upstream_that_returns_is_usable_at_once(parts):
    parts.mount("a", remote := Remote(unavailable("refused")))
    assert names(parts) == []
    remote.answer = [tool("back")]
    assert parts.finish(parts.tree.resolve(ADMIN, "a/back")).name == "back"


def test_a_refused_caller_never_makes_us_ask_the_upstream(parts):
    parts.mount("a", remote := Remote([tool("x")]))
    reader = key_with(Scope("**", ("read",)))
    with pytest.raises(HtbpError, match="lacks `call`"):
        parts.finish(parts.tree.resolve(reader, "a/x"))
    parts.finish(parts.tree.settle(reader))
    assert not remote.asked


def test_names_that_clash_are_both_withheld(parts):
    parts.mount("a", Remote([tool("Run"), tool("run"), tool("a/b"), tool("Fine")]))
    assert names(parts) == ["fine"]
    with pytest.raises(HtbpError, match="Two tools"):
        parts.finish(parts.tree.resolve(ADMIN, "a/run"))


def test_a_replaced_or_removed_node_is_wound_down_and_its_waiters_told(parts):
    parts.mount("a", first := Remote(None))
    waiting = parts.begin(parts.tree.resolve(ADMIN, "a/x"))
    parts.mount("a", second := Remote([]))
    assert waiting[0].value.retryable
    parts.finish(parts.registrar.delete(ADMIN, "a"))
    assert (first.events, second.events) == (["closed", "replaced"], ["closed", "removed"])


def test_a_node_with_a_lifetime_goes_with_its_implied_parents(parts):
    remote = Remote([])
    remote.lifetime = 60
    parts.mount("a/b", remote)
    parts.clock.advance(59)
    assert set(parts.registry.mounts) == {"a", "a/b"}
    parts.clock.advance(1)
    assert not parts.registry.mounts
    assert remote.events == ["closed", "removed"]


def test_no_client_changes_a_declared_node(parts):
    parts.registry.declare("Local/Files", "mcp", "From the file", Tools([]))
    with pytest.raises(HtbpError, match="configuration file"):
        parts.finish(parts.registrar.delete(ADMIN, "local/files"))


def test_many_searches_may_wait_for_one_indexing(parts):
    parts.mount("node", Tools([tool("find")]))
    found = []
    for _ in range(500):
        Deferred.fromCoroutine(parts.search.run(ADMIN, "find", SearchOptions())).addBoth(found.append)
    parts.clock.advance(0)
    assert [len(page.items) for page in found] == [1] * 500


def test_whoever_waits_on_a_node_that_is_replaced_does_not_get_its_old_tools(parts):
    parts.mount("node", remote := Remote([tool("old")]))
    assert names(parts) == ["old"]
    remote.answer = None
    remote.changed()
    waiting = parts.begin(parts.registry.mounts["node"].current())
    parts.mount("node", Tools([tool("new")]))
    assert (waiting[0].value.code, waiting[0].value.retryable) == ("unavailable", True)


def test_hide_takes_a_name_as_help_shows_it_unless_a_tool_has_exactly_that(parts):
    tools = Tools([tool(name) for name in ("deleteRepo", "getUser", "Twin", "twin")])
    rules = Virtualize(hide=("deleterepo", "twin"))
    mount = Mount(parts.clock, Node("node", "scripted", "A node", "id", "", "", virtualize=rules), tools)
    assert list(mount.commands) == ["getuser", "twin"]


def test_so_do_rename_and_describe(parts):
    tools = Tools([tool(name) for name in ("getUser", "Twin", "twin")])
    rules = Virtualize(rename={"getuser": "who", "twin": "other"}, describe={"GETUSER": "Finds one"})
    mount = Mount(parts.clock, Node("node", "scripted", "A node", "id", "", "", virtualize=rules), tools)
    described = {name: command.description for name, command in mount.commands.items()}
    assert described == {"who": "Finds one", "twin": "", "other": ""}
