import pytest

from tests.support.app import App


@pytest.fixture
def gateway(bridge):
    return App(bridge, path="/gateway/openclaw")


@pytest.mark.parametrize(
    "method", ["acp.capabilities", "xworkmate.routing.resolve", "session.cancel", "session.close"]
)
def test_only_tasks_are_taken(gateway, method):
    message = f"OPENCLAW_GATEWAY_METHOD_NOT_ALLOWED: {method}"
    assert gateway.request(method, sessionId="s").error == {"code": -32601, "message": message}


@pytest.mark.parametrize(
    "params",
    [
        {"multiAgent": True},
        {"provider": "first"},
        {"executionTarget": "agent"},
        {"requestedExecutionTarget": "agent"},
        {"gatewayProviderId": "other"},
        {"gatewayProvider": "other"},
        {"preferredGatewayProviderId": "other"},
        {"routing": {"explicitProviderId": "first"}},
        {"routing": {"explicitExecutionTarget": "singleAgent"}},
        {"routing": {"preferredGatewayProviderId": "other"}},
        {"routing": {"gatewayProviderId": "other"}},
        {"routing": {"gatewayProvider": "other"}},
    ],
    ids=str,
)
def test_a_task_for_anything_else_is_refused_in_plain_json(bridge, params):
    body = {"id": "r", "method": "session.start", "params": {"sessionId": "s", "taskPrompt": "hi", **params}}
    reply = bridge.http("POST", "/gateway/openclaw", body, headers={"Accept": "text/event-stream"})

    assert (reply.status, reply.json["error"]["code"]) == (200, -32602)
    assert reply.json["error"]["message"].startswith("OPENCLAW_GATEWAY_CONFLICT: ")


def test_a_task_never_falls_to_an_agent(gateway):
    result = gateway.thread().say("SAY hi")
    assert (result["status"], result["success"]) == ("unavailable", False)
    assert "No gateway" in result["error"]
