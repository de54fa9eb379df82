import json

import pytest

from tests.support import scripted_agent
from tests.support.app import App, august_prompt
from tests.support.daemon import Daemon

SKILLS = [
    {"id": "pdf", "label": "PDF", "description": "Read and merge PDF documents", "installed": True},
    {"id": "deck", "label": "Slides", "description": "制作演示文稿和幻灯片", "installed": True},
    {"id": "video", "label": "Video", "description": "Trim video and burn subtitles", "installed": False},
]


@pytest.fixture(scope="module")
def app(gateway, tmp_path_factory):
    directory = tmp_path_factory.mktemp("routes")
    providers = {
        "missing": {"protocol": "acp", "command": ["no-such-agent"]},
        "agent": scripted_agent.settings(directory / "agent"),
        "openclaw": gateway.provider,
    }
    with Daemon(directory, env=gateway.env, providers=providers) as daemon:
        for provider in ("agent", "openclaw"):
            App(daemon).wait_until_ready(provider)
        yield App(daemon)


def resolve(app, prompt="", **routing):
    return app.call("xworkmate.routing.resolve", taskPrompt=prompt, routing=routing)


@pytest.mark.parametrize(
    ("prompt", "target"),
    [
        ("create a powerpoint deck", "single-agent"),
        ("search the codebase for that function", "single-agent"),
        ("research our options", "single-agent"),
        ("把这些要点做成PPT", "single-agent"),
        ("搜索代码里的这个函数", "single-agent"),
        ("Search today's NEWS about rail strikes", "gateway"),
        ("open the browser and log in", "gateway"),
        ("帮我搜索今天的新闻", "gateway"),
        (august_prompt("what is the weather"), "gateway"),
    ],
)
def test_automatic_routing_reads_english_and_chinese(app, prompt, target):
    route = resolve(app, prompt, routingMode="auto", preferredGatewayProviderId="openclaw")
    ids = ("", "openclaw") if target == "gateway" else ("agent", "")

    assert (route["resolvedExecutionTarget"], route["status"]) == (target, "available")
    assert (route["resolvedProviderId"], route["resolvedGatewayProviderId"]) == ids


def test_an_explicit_choice_beats_the_prompt(app):
    route = resolve(app, "search the news", explicitProviderId="agent", explicitModel="m1")
    assert (route["resolvedProviderId"], route["resolvedModel"]) == ("agent", "m1")


def test_routing_beats_the_fields_beside_it(app):
    beside = {"executionTarget": "gateway", "provider": "missing", "model": "m2"}
    routing = {"explicitExecutionTarget": "agent", "explicitProviderId": "agent", "explicitModel": "m1"}
    route = app.call("xworkmate.routing.resolve", routing=routing, **beside)
    assert (route["resolvedProviderId"], route["resolvedModel"]) == ("agent", "m1")
    assert app.call("xworkmate.routing.resolve", **beside)["resolvedGatewayProviderId"] == "openclaw"


def test_capabilities_name_both_targets_and_no_address(app, gateway):
    capabilities = app.call("acp.capabilities")
    assert capabilities["availableExecutionTargets"] == ["agent", "gateway"]
    assert [(e["providerId"], e["targets"]) for e in capabilities["gatewayProviders"]] == [
        ("openclaw", ["gateway"])
    ]
    assert str(gateway.port) not in json.dumps(capabilities)


def test_a_provider_that_is_down_says_why_everywhere(app):
    texts = [
        app.catalogue()["missing"]["unavailableReason"],
        resolve(app, explicitProviderId="missing")["unavailableMessage"],
        app.thread("missing").say("hello")["error"],
    ]
    assert app.catalogue()["missing"]["enabled"] is False
    assert all("`no-such-agent` is not installed" in text for text in texts)


def test_a_thread_stays_with_its_provider(app):
    thread = app.thread()
    assert thread.say("SAY one")["provider"] == "agent"
    assert thread.say("search the news. SAY two")["provider"] == "agent"


@pytest.mark.parametrize(
    ("transport", "path"), [("websocket", ""), ("sse", "/acp/rpc"), ("sse", "/gateway/openclaw")]
)
def test_gateway_tasks_run_on_all_three_entry_points(app, gateway, transport, path):
    turn = App(app.daemon, transport, path=path).thread().send("hello", executionTarget="gateway")
    gateway.runs.get(timeout=30).finish("hi")
    result = turn.result

    assert (result["output"], result["resolvedExecutionTarget"]) == ("hi", "gateway")
    assert result["resolvedGatewayProviderId"] == "openclaw"


@pytest.mark.parametrize(
    ("prompt", "chosen", "resolved"),
    [
        ("", ["pdf", "slides"], ["PDF", "Slides"]),
        ("merge these PDFs", [], ["PDF"]),
        ("帮我做一份幻灯片", [], ["Slides"]),
        ("write a poem", [], []),
    ],
)
def test_skills_are_found_by_name_or_by_the_prompt(app, prompt, chosen, resolved):
    route = resolve(app, prompt, explicitSkills=chosen, availableSkills=SKILLS)
    source = "local_match" if resolved else "none"
    assert (route["resolvedSkills"], route["skillResolutionSource"]) == (resolved, source)


def test_a_skill_that_is_not_installed_is_offered(app):
    route = resolve(app, "trim this video", availableSkills=SKILLS)

    assert (route["resolvedSkills"], route["needsSkillInstall"]) == ([], True)
    assert route["skillCandidates"] == [SKILLS[2]]
    assert route["skillInstallRequestId"]


def test_resolved_skills_reach_the_agent(app):
    result = app.thread().say("merge these PDFs\nINSPECT", routing={"availableSkills": SKILLS})
    assert "skills where they apply: PDF" in json.loads(result["output"])["blocks"][0]["text"]


def test_a_task_with_explicit_routing_gets_no_skill_unasked(app):
    routing = {"routingMode": "explicit", "availableSkills": SKILLS}
    assert app.thread().say("merge these PDFs", routing=routing)["resolvedSkills"] == []
