"""The frames of every test with a real agent are checked. These show that the check can fail."""

import pytest

from tests.support.app import App
from tests.support.frames import faults
from tests.support.real_agents import CODEX, HERMES, Model

programs = pytest.mark.programs

SERVER = {"type": "http", "name": "tools", "url": "http://127.0.0.1/~mcp", "headers": []}
QUESTIONS = [
    {"id": "acp", "method": "session/request_permission"},
    {"id": "codex", "method": "item/fileChange/requestApproval"},
]


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def answer(protocol, **result):
    return {"jsonrpc": "2.0", "id": protocol, "result": result}


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (request("session/new", cwd="/"), "mcpServers: Field required"),
        (request("session/new", cwd="/", mcp_servers=[]), "mcpServers: Field required"),
        (request("session/new", cwd="/", mcpServers=[SERVER | {"headers": {}}]), "headers"),
        (request("session/new", cwd="/", mcpServers=[SERVER], modle="m"), "modle: Extra"),
        (request("session/cancel", sessionId="s"), "no such method"),
        (request("session/set_model", sessionId="s", modelId="m"), "no such method"),
        (answer("acp", outcome={"outcome": "selected"}), "optionId"),
    ],
)
def test_a_faulty_acp_frame_is_found(frame, cause):
    assert cause in "".join(faults("acp", [frame], QUESTIONS))


@programs
@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (request("turn/interrupt", threadId="t"), '"turnId" is a required'),
        (request("thread/start", sandbox="workspaceWrite"), "sandbox"),
        (request("thread/start", aprovalPolicy="never"), "aprovalPolicy"),
        (request("turn/start", threadId="t", input=[{"type": "text", "text": "", "url": ""}]), "input.0"),
        (request("thread/begin"), "no such method"),
        (answer("codex", decision="approved"), "decision"),
    ],
)
def test_a_faulty_codex_frame_is_found(frame, cause):
    assert cause in "".join(faults("codex", [frame], QUESTIONS))


@programs
@pytest.mark.parametrize(("agent", "prompting"), [(HERMES, "session/prompt"), (CODEX, "turn/start")])
def test_requests_and_answers_are_recorded(start_daemon, tmp_path, agent, prompting):
    with Model(tmp_path) as model:
        app = App(start_daemon(providers={agent.id: agent.settings(tmp_path, model.url)}))
        assert app.thread(agent.id).say(agent.ask_to_run("true"), full_access=True)["success"]
    sent = [frame for frames, _ in agent.recording(tmp_path).conversations() for frame in frames]
    assert {"initialize", prompting, None} <= {frame.get("method") for frame in sent}
