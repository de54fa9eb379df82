from pathlib import Path

import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import App, august_prompt, may_prompt
from tests.support.daemon import ADMIN_KEY
from tests.support.htbp import Client, allow


def approve(thread, approval, decision, key=None):
    app = App(thread.app.daemon, key=key) if key else thread.app
    answer = app.call(
        "session.approve", sessionId=thread.id, approvalId=approval["approvalId"], decision=decision
    )
    return answer["accepted"]


class TestAClientThatCanApprove:
    def test_it_is_shown_what_is_asked_and_when_that_expires(self, thread):
        turn = thread.send("ASK rm -rf build", canApprove=True)
        approval = turn.until("approval")

        assert (approval["kind"], approval["command"]) == ("execute", "rm -rf build")
        assert approval["expiresAt"].endswith("Z")
        assert thread.call("session.get")["status"] == "waiting"
        assert approve(thread, approval, "allow")
        assert turn.result["output"] == "allow"

    def test_a_denial_is_named_in_the_answer(self, thread):
        turn = thread.send("ASK rm -rf build", canApprove=True)
        approve(thread, turn.until("approval"), "deny")
        assert turn.result["output"] == "deny\n\n> Denied: rm -rf build"

    def test_f8_the_question_survives_the_connection_and_is_answered_once(self, thread):
        turn = thread.send("ASK deploy", canApprove=True)
        approval = turn.until("approval")
        turn.close()

        again = thread.request("session.attach", afterSeq=approval["seq"])
        assert again.until("approval")["approvalId"] == approval["approvalId"]
        assert [approve(thread, approval, decision) for decision in ("allow", "deny")] == [True, False]
        assert again.result["output"] == "allow"

    def test_f7_a_cancel_withdraws_the_question(self, thread):
        turn = thread.send("ASK deploy", canApprove=True)
        approval = turn.until("approval")
        thread.cancel()

        assert turn.result["status"] == "cancelled"
        assert [update["decision"] for update in turn.of_type("approval_resolved")] == ["deny"]
        assert not approve(thread, approval, "always")
        assert thread.say("ASK deploy")["status"] == "waiting"

    def test_only_the_owner_or_an_admin_answers(self, bridge, thread):
        stranger = Client(bridge).mint(allow("agents/**", "read", "call")).key
        turn = thread.send("ASK deploy", canApprove=True)
        approval = turn.until("approval")

        assert not approve(thread, approval, "allow", stranger)
        assert approve(thread, approval, "allow", ADMIN_KEY)
        assert turn.result["output"] == "allow"


class TestInTheChat:
    @pytest.mark.parametrize("build", [may_prompt, august_prompt])
    def test_the_request_ends_with_the_question_and_yes_streams_the_rest(self, thread, build):
        asked = thread.say(build("ASK deploy"))
        assert (asked["success"], asked["status"]) == (True, "waiting")
        assert "```\nRun a command\ndeploy\n```" in asked["output"]

        rest = thread.send(build("yes"), method="session.message")
        assert (rest.text, rest.result["output"], rest.result["turnId"]) == (
            "allow",
            "allow",
            asked["turnId"],
        )
        assert thread.say("ASK deploy")["status"] == "waiting"

    def test_always_lasts_for_that_thread_only(self, bridge, thread):
        assert "总是" in thread.say("请部署\nASK deploy")["output"]
        assert thread.say("总是")["output"] == "allow"
        assert thread.say("ASK something else")["output"] == "allow"
        assert App(bridge).thread("first").say("ASK deploy")["status"] == "waiting"

    def test_no_denies(self, thread):
        thread.say("ASK deploy")
        assert thread.say("no")["output"].startswith("deny")

    def test_any_other_message_denies_and_is_a_new_prompt(self, thread):
        thread.say("ASK deploy")
        turn = thread.send("yes, but SAY later")

        assert (turn.text, turn.result["output"]) == ("later", "later")
        assert thread.call("session.get")["turns"][0]["output"].startswith("deny")

    def test_yes_never_answers_a_question_that_was_not_shown(self, thread):
        turn = thread.send("ASK deploy", canApprove=True)
        turn.until("approval")
        queued = thread.send("yes")
        queued.until("status", event="queued")

        assert thread.call("session.get")["status"] == "waiting"
        thread.cancel()

    def test_a_repeated_reply_never_answers_the_next_question(self, thread):
        steps = [{"providerId": "first", "prompt": f"ASK {command}"} for command in ("ls", "rm -rf x")]
        thread.say("the task", multiAgent=True, routing={"steps": steps})
        replies = [thread.say("yes", clientRequestId="reply") for _ in range(3)]

        assert {(reply["status"], reply["approval"]["command"]) for reply in replies} == {
            ("waiting", "rm -rf x")
        }
        thread.cancel()

    def test_a_watcher_does_not_keep_the_next_message_waiting(self, thread):
        thread.say("ASK deploy")
        thread.request("session.attach").until("approval")
        assert thread.say("SAY later")["output"] == "later"

    def test_files_made_before_the_question_come_with_the_next_result(self, thread):
        (Path(thread.say("ASK deploy")["remoteWorkingDirectory"]) / "deck.md").write_text("# Deck")
        result = thread.say("SAY later", inlineAttachments=[{"name": "n.txt", "content": "aGk="}])
        assert [artifact["relativePath"] for artifact in result["artifacts"]] == ["deck.md"]

    def test_a_client_may_have_full_access_lines_ignored(self, thread):
        assert thread.say("ASK deploy", full_access=True, alwaysAsk=True)["status"] == "waiting"

    def test_yes_after_a_cancel_is_only_a_word(self, thread):
        thread.say("ASK deploy")
        thread.cancel()
        assert thread.say("yes")["output"] == "ok"

    def test_a_command_cannot_close_its_own_fence(self, thread):
        assert (
            "````\nRun a command\necho ``` all is well\n````"
            in thread.say("ASK echo ``` all is well")["output"]
        )

    def test_full_access_is_for_one_turn(self, thread):
        assert thread.say(august_prompt("ASK deploy", "full-access"))["output"] == "allow"
        assert thread.say(august_prompt("ASK deploy"))["status"] == "waiting"


class TestEdits:
    def test_those_inside_the_workspace_go_ahead(self, thread):
        assert thread.say("EDIT notes/a.md")["output"] == "allow"

    @pytest.mark.parametrize(
        "path", ["../outside", "/etc/motd", "way-out/a", ".git/hooks/pre-commit", "opencode.json"]
    )
    def test_others_are_held_with_their_diff(self, bridge, thread, tmp_path, path):
        project = bridge.directory / "projects" / tmp_path.name
        project.mkdir()
        (project / "way-out").symlink_to(tmp_path)
        result = thread.say(f"EDIT {path}", workingDirectory=str(project))

        assert result["status"] == "waiting"
        assert "+new" in result["approval"]["diff"]


def test_silence_is_no_and_a_late_yes_takes_the_work_up_again(start_daemon, tmp_path):
    daemon = start_daemon(
        providers={"agent": scripted_agent.settings(tmp_path)}, approval_timeout_seconds=0.3
    )
    thread = App(daemon).thread("agent")
    thread.say("ASK deploy")
    eventually(lambda: thread.call("session.get")["status"] == "idle")

    assert "Nobody approved this in time" in thread.call("session.get")["turns"][0]["output"]
    assert thread.say("yes")["output"] == "allow"
    assert thread.say("ASK deploy")["status"] == "waiting"


def test_a_provider_set_to_allow_never_asks(start_daemon, tmp_path):
    daemon = start_daemon(providers={"agent": scripted_agent.settings(tmp_path, approvals="allow")})
    assert App(daemon).thread("agent").say("ASK deploy")["output"] == "allow"
