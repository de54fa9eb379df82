import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import App, envelope
from tests.support.cluster import Replicas
from tests.support.htbp import Client


@pytest.mark.programs
def test_a_forwarded_request_is_told_once_under_its_id_on_any_replica(tmp_path, postgres):
    providers = {"agent": scripted_agent.settings(tmp_path / "agent", "--name", "gemini")}
    with Replicas(tmp_path, postgres, providers=providers) as (first, second):
        App(first).wait_until_ready("agent")
        thread = App(first).thread("agent")
        thread.say("SAY hello")
        reply = second.http("POST", "/acp/rpc", envelope("session.close", {"sessionId": thread.id}))
        Client(first).call("system/audit/list")  # This stores what it holds.

        story = Client(second).call("system/audit/list", subject=thread.id)["items"]
        assert [entry["action"] for entry in story] == ["session.close", "session.start", "turn"]
        assert story[0]["requestId"] == reply.headers["X-Request-Id"]
        Client(second).set_secret("name", "value")
        eventually(lambda: Client(first).call("system/audit/list", changes=True)["items"])
