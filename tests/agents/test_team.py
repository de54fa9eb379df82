import json
from pathlib import Path

import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import TRANSPORTS, App


@pytest.fixture
def thread(bridge):
    return App(bridge).thread()


def team(thread, mode, *prompts, task="the task", routing=None, **params):
    providers = ["first", "second"] * len(prompts)
    steps = [
        {"providerId": provider, "prompt": prompt}
        for provider, prompt in zip(providers, prompts, strict=False)
    ]
    routing = {"orchestrationMode": mode, "steps": steps, **(routing or {})}
    return thread.send(task, multiAgent=True, routing=routing, **params)


def directory_of(bridge, prompt):
    """Where the agent that was sent this prompt works."""

    def find():
        frames = scripted_agent.received(bridge.directory / "agent")
        directories = [Path(f["params"]["cwd"]) for f in frames if f.get("method") == "session/new"]
        return next((directory for directory in directories if directory.name == prompt), None)

    return eventually(find)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_sequence_hands_each_answer_on(bridge, transport):
    steps = [
        {"providerId": "first", "prompt": "SAY a plan", "outputAs": "plan"},
        {"providerId": "second", "prompt": "SAY review of {{plan}} for {{input}}"},
    ]
    result = App(bridge, transport).thread().say("the task", multiAgent=True, routing={"steps": steps})

    assert (result["output"], result["resolvedExecutionTarget"]) == (
        "review of a plan for the task",
        "multi-agent",
    )
    assert [(step["step"], step["status"]) for step in result["steps"]] == [
        ("plan", "completed"),
        ("2-second", "completed"),
    ]


def test_a_step_without_placeholders_gets_the_task_and_the_previous_answer(thread):
    prompt = json.loads(team(thread, "sequence", "SAY a plan", "INSPECT").result["output"])["blocks"][0][
        "text"
    ]
    assert ("the task" in prompt, "a plan" in prompt, prompt.endswith("INSPECT")) == (True, True, True)


def test_a_failed_step_ends_a_sequence(thread):
    result = team(thread, "sequence", "STOP refusal", "SAY never").result
    assert (result["success"], len(result["steps"])) == (False, 1)
    assert "Step 1-first failed" in result["error"]


def test_updates_name_their_step_and_provider(thread):
    turn = team(thread, "parallel", "SAY one", "SAY two")
    said = {(update["step"], update["provider"], update["delta"]) for update in turn.of_type("delta")}

    assert said == {("1-first", "first", "one"), ("2-second", "second", "two")}
    assert turn.result["output"] == "## 1-first\n\none\n\n## 2-second\n\ntwo"


def test_agents_that_run_at_once_keep_their_files_apart(bridge, thread, tmp_path):
    wait = f"WAIT {tmp_path / 'go'}"
    turn = team(thread, "parallel", wait, wait, inlineAttachments=[{"name": "brief.txt", "content": "aGk="}])
    turn_id = turn.until("delta")["turnId"]
    copies = [directory_of(bridge, f"{turn_id}-member{number}") for number in (1, 2)]
    for number, copy in enumerate(copies):
        assert (copy / "brief.txt").read_text() == "hi"
        (copy / "out.txt").write_text(f"by {number}")
    (tmp_path / "go").touch()

    files = {artifact["relativePath"]: artifact["content"] for artifact in turn.result["artifacts"]}
    assert files == {"1-first/out.txt": "by 0", "2-second/out.txt": "by 1"}
    eventually(lambda: not any(copy.exists() for copy in copies))


def test_a_race_keeps_the_winners_work_and_cancels_the_rest(bridge, thread, tmp_path):
    turn = team(thread, "race", "STREAM 1000 50", f"WAIT {tmp_path / 'go'}", "STOP refusal")
    turn_id = turn.until("delta", step="1-first")["turnId"]
    for number, name in ((1, "loser"), (2, "winner")):
        (directory_of(bridge, f"{turn_id}-member{number}") / f"{name}.txt").write_text(name)
    (tmp_path / "go").touch()

    assert turn.result["output"] == "waiting done"
    assert [step["status"] for step in turn.result["steps"][:2]] == ["cancelled", "completed"]
    assert [artifact["relativePath"] for artifact in turn.result["artifacts"]] == ["winner.txt"]


def test_a_race_overwrites_nothing_that_changed_meanwhile(bridge, thread, tmp_path):
    project = bridge.directory / "projects" / tmp_path.name
    project.mkdir()
    (project / "docs").symlink_to(tmp_path)
    for name in ("ours.txt", "theirs.txt"):
        (project / name).write_text("before")
    turn = team(thread, "race", f"WAIT {tmp_path / 'go'}", workingDirectory=str(project))
    copy = directory_of(bridge, f"{turn.until('delta')['turnId']}-member1")
    (copy / "docs").mkdir()
    for name in ("ours.txt", "theirs.txt", "docs/a.md"):
        (copy / name).write_text("agent")
    (project / "ours.txt").write_text("user")
    (tmp_path / "go").touch()

    assert "are in 1-first/" in turn.result["output"]
    assert (project / "ours.txt").read_text() == "user"
    assert {
        (project / name).read_text() for name in ("theirs.txt", "1-first/ours.txt", "1-first/docs/a.md")
    } == {"agent"}


def test_a_cancel_keeps_what_the_members_had_made(bridge, thread, tmp_path):
    turn = team(thread, "parallel", f"WAIT {tmp_path / 'never'}")
    (directory_of(bridge, f"{turn.until('delta')['turnId']}-member1") / "draft.txt").write_text("draft")
    thread.cancel()
    eventually((Path(turn.result["remoteWorkingDirectory"]) / "1-first/draft.txt").exists)


def test_a_conversation_takes_turns_until_its_limit_or_a_stop_phrase(thread):
    routing = {"orchestrationMode": "conversation", "participants": ["first", "second"], "maxTurns": 3}
    full = thread.say("SAY my view", multiAgent=True, routing=routing)
    short = thread.say("SAY we Agree", multiAgent=True, routing={**routing, "stopConditions": ["agree"]})

    assert [step["providerId"] for step in full["steps"]] == ["first", "second", "first"]
    assert len(short["steps"]) == 1


def test_cancel_stops_every_member(bridge, thread):
    def cancels():
        return sum(
            f.get("method") == "session/cancel" for f in scripted_agent.received(bridge.directory / "agent")
        )

    turn = team(thread, "parallel", "STREAM 1000 50", "STREAM 1000 50")
    turn.until("delta", step="1-first")
    turn.until("delta", step="2-second")
    before = cancels()
    thread.cancel()

    assert turn.result["status"] == "cancelled"
    eventually(lambda: cancels() >= before + 2)


def test_a_step_has_its_own_time_limit(thread):
    steps = [{"providerId": "first", "prompt": "STREAM 1000 50", "timeoutMs": 200}]
    assert "longer than its limit" in thread.say("task", multiAgent=True, routing={"steps": steps})["error"]


def test_a_members_question_reaches_the_chat(thread):
    assert team(thread, "sequence", "ASK deploy", "SAY after {{previous}}").result["status"] == "waiting"
    assert thread.say("yes")["output"] == "after allow"


def test_an_unknown_mode_is_named(thread):
    assert "orchestrationMode" in team(thread, "swarm", "SAY hi").error["message"]
