"""Large requests that have ended give their memory back, however they ended."""

import pytest

from tests.soak import vitals
from tests.support import eventually
from tests.support.app import App
from tests.support.htbp import Client, http_tool
from tests.support.upstream import DROP, Upstream

pytestmark = pytest.mark.slow

TEXT, ROUNDS, SLACK_MIB = "x" * (8 << 20), 30, 120


@pytest.fixture
def given_back(capped):
    def memory():
        return vitals.sample(capped.process.pid)["memory_mib"]

    before = memory()
    return lambda: eventually(lambda: memory() < before + SLACK_MIB, pause=0.2)


def test_cancelled_turns(capped, given_back):
    for _ in range(ROUNDS):
        thread = App(capped).thread("agent")
        turns = []
        for prompt in ("WAIT /nowhere", TEXT):
            turns.append(thread.send(prompt))
            turns[-1].until("status")
        thread.cancel()
        assert {turn.result["status"] for turn in turns} == {"cancelled"}
    assert given_back()


def test_failed_calls(capped, given_back):
    admin = Client(capped)
    with Upstream({"/echo": lambda request: DROP}) as upstream:
        admin.mount("web", "http", endpoint=upstream.url, tools=[http_tool("echo")])
        assert {admin.post("web/echo", {"text": TEXT}).status for _ in range(ROUNDS)} == {503}
    assert given_back()
