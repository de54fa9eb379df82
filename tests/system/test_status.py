from twisted.internet.defer import Deferred

from tests.support import scripted_agent
from tests.support.app import App
from tests.support.htbp import Client, allow, http_tool
from tests.support.upstream import DROP, Upstream
from xwbridge.tree.health import ANSWER_SECONDS, PROBE_SECONDS, PROBES_AT_ONCE, UpstreamHealth
from xwbridge.tree.node import Handler


def test_health_names_what_fails_and_shows_a_key_only_its_own(start_daemon, tmp_path):
    providers = {
        "fine": scripted_agent.settings(tmp_path / "agent"),
        "absent": {"protocol": "acp", "command": ["no-such-agent"]},
    }
    admin = Client(daemon := start_daemon(providers=providers))
    App(daemon).wait_until_ready("fine")
    admin.configure(remoteAllowlist=["127.0.0.1"])
    admin.set_secret("narrow", admin.mint(allow("a/**")).key)
    admin.mount("peer", "remote", baseUrl=f"http://127.0.0.1:{daemon.port}", skRef="absent")
    admin.mount("self", "mcp", url=f"http://127.0.0.1:{daemon.port}/~mcp", authRef="narrow")
    with Upstream() as gone:
        admin.mount("a/gone", "http", endpoint=gone.url, tools=[http_tool("t")])
    with Upstream() as up:
        admin.mount("a/up", "http", endpoint=up.url, tools=[http_tool("t")])
        admin.mount("keyless", "http", endpoint=up.url, authRef="unset", tools=[http_tool("t")])
        reply = admin.post("system/status/health")
    parts = {part["name"]: part for group in ("agents", "upstreams", "storage") for part in reply.json[group]}
    fine = {name for name, part in parts.items() if part["state"] == "ok"}
    assert (fine, reply.json["healthy"]) == ({"fine", "a/up", "self", "database"}, False)
    causes = {"absent": "no-such-agent", "a/gone": "not reached", "keyless": "`unset`", "peer": "`absent`"}
    assert all(cause in parts[name]["reason"] for name, cause in causes.items()), parts
    assert "127.0.0.1" not in reply.text

    narrow = admin.mint(allow("system/status"), allow("a/up"), allow("agents/fine"), allow("self", "read"))
    seen = narrow.call("system/status/health")
    assert [part["name"] for part in seen["agents"] + seen["upstreams"]] == ["fine", "a/up"]
    assert seen["healthy"]
    up.routes["/"] = lambda seen: DROP  # The daemon still has a connection to it.
    assert not narrow.call("system/status/health", maxAgeSec=0)["healthy"]


class Silent(Handler):
    has_probe = True
    probes = 0

    async def probe(self):
        self.probes += 1
        await Deferred()


def test_silent_upstreams_are_probed_a_few_at_a_time_and_hold_up_no_answer(parts):
    handlers = [Silent() for _ in range(PROBES_AT_ONCE + 1)]
    for number, handler in enumerate(handlers):
        parts.mount(f"n{number}", handler)
    health, mounts = UpstreamHealth(parts.clock), list(parts.registry.mounts.values())
    answers = [parts.begin(health.problems(mounts, 0)) for _ in range(2)]
    parts.clock.advance(ANSWER_SECONDS)
    assert answers == [[dict.fromkeys(mounts)]] * 2
    assert [handler.probes for handler in handlers] == [1] * PROBES_AT_ONCE + [0]
    parts.clock.pump([PROBE_SECONDS] * 2)
    assert all("did not answer" in problem for problem in parts.finish(health.problems(mounts, 60)).values())
