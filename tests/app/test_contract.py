"""Where the app's API note and the real app disagree, both are served."""

import base64
import json
from itertools import islice
from pathlib import Path

import pytest

from tests.support.app import STREAMING, TRANSPORTS, App, august_prompt, envelope, may_prompt

ROUTE_FIELDS = {
    *("resolvedExecutionTarget", "resolvedProviderId", "resolvedGatewayProviderId", "resolvedModel"),
    *("resolvedSkills", "status", "unavailable", "unavailableCode", "unavailableMessage"),
    *("skillResolutionSource", "needsSkillInstall", "skillInstallRequestId"),
}


def app_turn(prompt):
    """Every field that the app sends on an agent turn."""
    return {
        "mode": "gateway-chat",
        "routingHint": "gateway",
        "taskPrompt": prompt,
        "workingDirectory": "/Users/someone/.xworkmate/threads/draft",
        "selectedSkills": [],
        "attachments": [],
        "provider": "second",
        "model": "qwen2.5-coder:latest",
        "thinking": "high",
        "requestedExecutionTarget": "agent",
        "executionTarget": "agent",
        "metadata": {"node": {}, "dispatch": {}, "bridge": {}},
        "routing": {
            "routingMode": "auto",
            "preferredGatewayProviderId": "openclaw",
            "explicitExecutionTarget": "",
            "explicitSkills": [],
            "allowSkillInstall": False,
            "availableSkills": [],
        },
    }


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("build", [may_prompt, august_prompt])
def test_the_apps_turn_works_on_every_transport(bridge, transport, build):
    exchange = App(bridge, transport).thread().request("session.start", **app_turn(build("STREAM 3 0")))

    assert exchange.response["ok"] is True
    assert {
        "success": True,
        "status": "completed",
        "output": "w0 w1 w2 ",
        "resolvedExecutionTarget": "single-agent",
        "resolvedProviderId": "second",
        "resolvedModel": "",
        "remoteWorkspaceRefKind": "remotePath",
        "artifacts": [],
    }.items() <= exchange.result.items()
    assert not {"error", "runId", "files", "attachments", "resolvedEndpointTarget"} & exchange.result.keys()
    assert exchange.text == ("w0 w1 w2 " if transport in STREAMING else "")


@pytest.mark.parametrize("transport", STREAMING)
def test_updates_carry_the_requests_ids_and_a_rising_seq(bridge, transport):
    thread = App(bridge, transport).thread("first")
    updates = thread.send("SAY one", threadId="t").updates + thread.send("SAY two", threadId="t").updates

    assert {(update["sessionId"], update["threadId"]) for update in updates} == {(thread.id, "t")}
    assert [update["seq"] for update in updates] == list(range(1, len(updates) + 1))
    assert not any("message" in update for update in updates), "the May build would show it as the answer"


@pytest.mark.parametrize("target", ["agent", "singleAgent", "single-agent"])
def test_every_spelling_of_the_agent_target_is_taken(bridge, target):
    routing = {"routingMode": "explicit", "explicitExecutionTarget": target, "explicitProviderId": "second"}
    result = App(bridge).thread().say("SAY hi", routing=routing)
    assert (result["output"], result["provider"]) == ("hi", "second")


@pytest.mark.parametrize("methods", [["session.start"] * 2, ["session.message"] * 2])
def test_either_method_starts_a_session_and_continues_it(bridge, methods):
    thread = App(bridge).thread("first")
    thread.say("SAY remember me", method=methods[0])
    assert json.loads(thread.say("RECALL", method=methods[1])["output"]) == ["SAY remember me"]


def test_the_preflight_always_gets_a_result_with_twelve_fields(bridge):
    routing = {"routingMode": "auto", "preferredGatewayProviderId": "codex", "explicitProviderId": "codex"}
    route = App(bridge).call("xworkmate.routing.resolve", routing=routing, providers=[], nodeState={})

    assert route.keys() == ROUTE_FIELDS
    assert (route["status"], route["unavailableCode"]) == ("unavailable", "PROVIDER_UNAVAILABLE")


def test_ping_checks_the_token(bridge):
    assert bridge.http("GET", "/api/ping").json.keys() == {"status", "image", "tag", "commit", "version"}
    assert bridge.http("GET", "/api/ping").json["status"] == "ok"
    assert bridge.http("GET", "/api/ping", key="wrong").status == 401


def test_ping_names_the_image(start_daemon):
    image = f"registry.example:5000/bridge:{'a' * 40}"
    ping = start_daemon(env={"IMAGE": image}).http("GET", "/api/ping").json
    assert (ping["image"], ping["tag"], ping["commit"]) == (image, "a" * 40, "a" * 40)


@pytest.mark.parametrize("transport", STREAMING)
def test_the_most_that_the_app_attaches_arrives(bridge, transport):
    sizes = {"a": 10 << 20, "b": 10 << 20, "c": 5 << 20}
    files = [
        {"name": name, "content": base64.b64encode(bytes(size)).decode()} for name, size in sizes.items()
    ]
    thread = App(bridge, transport).thread("first")
    workspace = Path(thread.say("SAY ok", inlineAttachments=files)["remoteWorkingDirectory"])
    assert {file.name: file.stat().st_size for file in workspace.rglob("*") if file.is_file()} == sizes
    thread.close()


def test_a_path_among_the_attachments_is_never_opened(bridge, tmp_path):
    (tmp_path / "private.png").write_text("on the bridge's host")
    listed = [{"name": "private.png", "description": "image/png", "path": str(tmp_path / "private.png")}]
    result = App(bridge).thread("first").say("INSPECT", attachments=listed)
    assert json.loads(result["output"])["blocks"] == [{"type": "text", "text": "INSPECT"}]
    assert not list(Path(result["remoteWorkingDirectory"]).iterdir())


def test_a_workspace_that_is_echoed_stays_its_own_threads(bridge):
    thread, other = App(bridge).thread("first"), App(bridge).thread("first")
    workspace = thread.say("hello")["remoteWorkingDirectory"]
    echo = {"workingDirectory": workspace, "remoteWorkingDirectoryHint": workspace}
    assert thread.say("hello", **echo)["remoteWorkingDirectory"] == workspace
    assert other.say("hello", **echo)["remoteWorkingDirectory"] != workspace


def test_only_the_august_build_itself_gets_a_link_without_a_host(bridge, tmp_path):
    thread = App(bridge).thread("first")
    workspace = Path(thread.say("hello")["remoteWorkingDirectory"])
    turn = thread.send(august_prompt(f"WAIT {tmp_path / 'go'}"))
    turn.until("delta")
    (workspace / "large").write_bytes(bytes(1 << 20))
    (tmp_path / "go").touch()
    link = turn.result["artifacts"][0]["downloadUrl"]
    assert bridge.http("GET", link).body == bytes(1 << 20)
    for result in (thread.call("session.attach"), thread.call("session.get")["turns"][-1]):
        assert result["artifacts"][0]["downloadUrl"] == bridge.url + link


def test_capabilities_list_the_providers_in_order(bridge):
    capabilities = App(bridge, "json").call("acp.capabilities")

    assert capabilities["availableExecutionTargets"] == ["agent"]
    assert [(e["providerId"], e["label"], e["targets"]) for e in capabilities["providerCatalog"]] == [
        ("first", "First", ["agent"]),
        ("second", "Second", ["agent"]),
    ]
    assert (capabilities["gatewayProviders"], capabilities["multiAgent"]) == ([], True)


def test_an_unroutable_task_is_a_result_with_a_plain_error(bridge):
    result = App(bridge).thread("nobody").say("hello")

    assert (result["success"], result["status"], result["unavailable"]) == (False, "unavailable", True)
    assert "'nobody'" in result["error"]
    assert "first, second" in result["unavailableMessage"]


def test_an_empty_answer_is_a_failure(bridge):
    result = App(bridge).thread("first").say("SAY ")
    assert (result["success"], result["code"]) == (False, "NO_OUTPUT")


@pytest.mark.parametrize("method", ["session.cancel", "session.close"])
def test_unknown_sessions_are_no_error_to_stop(bridge, method):
    assert App(bridge).thread().call(method) == {
        "accepted": True,
        method[8:] + ("led" if "cancel" in method else "d"): False,
    }


@pytest.mark.parametrize("attached", [0, 6 << 20])
def test_a_cancel_right_behind_its_turn_finds_it_and_is_answered_first(bridge, attached):
    ids = dict.fromkeys(["sessionId", "threadId"], f"overtaken-{attached}")
    files = [{"name": "a.bin", "content": "A" * attached}] if attached else []
    task = {**ids, "taskPrompt": "STREAM 1000 50", "inlineAttachments": files}
    with App(bridge).socket() as socket:
        socket.send(json.dumps(envelope("session.start", task, "turn")))
        socket.send(json.dumps(envelope("session.cancel", ids, "cancel")))
        responses = (frame for frame in map(json.loads, socket) if "id" in frame)
        first, second = next(responses), next(responses)

    assert (first["id"], first["result"]["cancelled"]) == ("cancel", True)
    assert {"success": False, "status": "cancelled", "error": "cancelled"}.items() <= second["result"].items()


@pytest.mark.parametrize("closed", [False, True])
def test_a_cancel_stays_behind_a_message_that_waits_for_storage(bridge, closed):
    ids = dict.fromkeys(["sessionId", "threadId"], f"behind-{closed}")
    task = {**ids, "taskPrompt": "STREAM 1000 50", "clientRequestId": "second"}
    App(bridge).call("session.start", **ids, taskPrompt="SAY first")
    with App(bridge).socket() as socket:
        steps = [*[("close", ids)] * closed, ("message", task), ("cancel", ids)]
        for verb, params in steps:
            socket.send(json.dumps(envelope(f"session.{verb}", params, verb)))
        responses = (frame for frame in map(json.loads, socket) if "id" in frame)
        results = {frame["id"]: frame["result"] for frame in islice(responses, len(steps))}

    assert (results["cancel"]["cancelled"], results["message"]["status"]) == (True, "cancelled")


def test_close_forgets(bridge):
    thread = App(bridge).thread("first")
    thread.say("SAY secret")

    assert thread.close() == {"accepted": True, "closed": True}
    assert thread.request("session.get").error["data"]["code"] == "SESSION_NOT_FOUND"
    assert thread.say("RECALL")["output"] == "[]"


def test_the_log_panel_gets_lines_about_the_agents(bridge):
    logs = App(bridge).call("system.logs")
    assert (logs["bridgeStatus"], logs["gatewayStatus"]) == ("ok", "unconfigured")
    assert any("First" in line for line in logs["bridgeLogs"])
    assert not any(str(bridge.port) in line for line in logs["bridgeLogs"])
