"""A user of the unchanged app gets a slide deck made with one "always", on each real agent."""

import pytest

from tests.support import eventually
from tests.support.app import App, august_prompt
from tests.support.openclaw import Gateway
from tests.support.real_agents import EVERY_AGENT, HERMES, Model, tool


@pytest.fixture
def model(tmp_path):
    with Model(tmp_path) as model:
        yield model


def make_decks(thread, run, meanwhile=lambda: None):
    def say(words):
        return thread.say(august_prompt(words), method="session.message")

    assert say("Make me a slide deck.\n" + run("touch deck.pptx"))["status"] == "waiting"
    meanwhile()
    results = [say("always"), say("And another.\n" + run("touch second.pptx"))]
    return [(result["status"], [a["relativePath"] for a in result["artifacts"]]) for result in results]


BOTH_MADE = [("completed", ["deck.pptx"]), ("completed", ["second.pptx"])]


@pytest.mark.parametrize("agent", EVERY_AGENT)
def test_on_an_agent(start_daemon, tmp_path, model, agent):
    daemon = start_daemon(providers={agent.id: agent.settings(tmp_path, model.url)})
    assert make_decks(App(daemon).thread(agent.id), agent.ask_to_run) == BOTH_MADE


@pytest.mark.programs
def test_on_openclaw(start_daemon, tmp_path, model):
    with Gateway(tmp_path / "gateway", model.url) as gateway:
        daemon = start_daemon(env=gateway.env, providers={"openclaw": gateway.provider})
        assert (
            make_decks(App(daemon).thread("openclaw"), lambda line: tool("exec", command=line)) == BOTH_MADE
        )


@pytest.mark.slow
def test_after_hermes_gave_up_waiting(start_daemon, tmp_path, model):
    thread = App(start_daemon(providers={"hermes": HERMES.settings(tmp_path, model.url)})).thread("hermes")

    def wait_until_it_gives_up():
        eventually(lambda: thread.call("session.get")["status"] == "idle", 120, pause=1)

    assert make_decks(thread, HERMES.ask_to_run, wait_until_it_gives_up) == BOTH_MADE
