from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlsplit

from tests.support import eventually, scripted_agent
from tests.support.daemon import Daemon
from tests.support.htbp import Client, allow, deny, error_of, ok
from tests.support.mcp import projected
from tests.toolbox.conftest import Bench
from xwbridge.toolbox.loan import MAX_DELEGATED_AT_ONCE


def delegate(bench, agent, provider):
    """Leaves a task running, and gives the client of its agent."""
    prompt, _ = bench.hold()
    agent.call(f"agents/{provider}/run", prompt=prompt, waitSeconds=0)
    return bench.agent_given(prompt)


def outcomes(bench, user):
    found = bench.admin.call("system/audit/list", keyId=user.key_id)["items"]
    return [entry["outcome"] for entry in found if entry["action"] == "turn"]


def test_an_agent_hands_work_to_the_callers_agents_in_sessions_of_its_own(bench):
    thread = bench.thread(bench.user(deny("agents/lead/close")), "lead")
    turn = bench.begin(thread)
    result = turn.agent.call("agents/plain/run", prompt="SAY plum", sessionId=thread.id)

    assert result["output"] == "plum"
    assert error_of(turn.agent.post("agents/lead/get", {"sessionId": thread.id})) == (404, "not_found")
    assert turn.finish()["success"]
    assert thread.call("session.get")["turnCount"] == 1


def test_delegation_ends_at_its_depth_and_is_cancelled_from_the_top(bench, node):
    user = bench.user(allow(node))
    thread = bench.thread(user, "lead")
    first = delegate(bench, bench.begin(thread).agent, "lead")
    second = delegate(bench, first, "lead")

    ok(second.post(f"{node}/echo"))
    assert error_of(second.post("agents/lead/run", {"prompt": "hi"})) == (404, "not_found")
    thread.cancel()
    eventually(lambda: outcomes(bench, user) == ["cancelled"] * 3)
    thread.close()
    eventually(lambda: second.get("~help").status == 401)


def test_a_task_that_is_left_running_ends_with_the_turn_and_there_are_only_so_many(bench):
    user = bench.user()
    turn = bench.begin(bench.thread(user, "lead"))
    for _ in range(MAX_DELEGATED_AT_ONCE):
        assert delegate(bench, turn.agent, "plain") is None

    assert error_of(turn.agent.post("agents/plain/run", {"prompt": "hi"})) == (429, "rate_limited")
    turn.finish()
    eventually(lambda: sorted(outcomes(bench, user)) == ["cancelled"] * MAX_DELEGATED_AT_ONCE + ["completed"])


def test_a_delegates_question_goes_to_the_person(bench):
    thread = bench.thread(bench.user(), "lead")
    turn = bench.begin(thread, canApprove=True)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(turn.agent.call, "agents/plain/run", prompt="ASK make install")
        approval = turn.exchange.until("approval", command="make install")
        thread.call("session.approve", approvalId=approval["approvalId"], decision="allow")

        assert running.result()["output"] == "allow"
    turn.finish()


def test_a_full_pool_refuses_a_delegated_task_and_does_not_hang(tmp_path):
    hermes = scripted_agent.settings(tmp_path / "agent", "--name", "hermes-agent", max_processes=1)
    bench = Bench(tmp_path, lead=hermes)
    with bench.daemon:
        user = bench.user()
        turns = [bench.begin(bench.thread(user, "lead")) for _ in range(4)]

        assert turns[0].agent.call("agents/lead/run", prompt="hi")["code"] == "PROVIDER_BUSY"
        turns.pop().finish()
        assert turns[0].agent.call("agents/lead/run", prompt="SAY plum")["output"] == "plum"
        assert all(turn.finish()["success"] for turn in turns)


def test_a_delegates_large_file_is_for_the_agent_that_asked(bench):
    turn, other = (bench.begin(bench.thread(bench.user(), "lead")) for _ in range(2))
    run = partial(turn.agent.call, "agents/plain/run", sessionId="maker")
    directory = run(prompt="hi")["remoteWorkingDirectory"]
    [file] = run(prompt=f"RUN head -c 300000 /dev/zero > {directory}/big")["artifacts"]
    link = urlsplit(file["downloadUrl"])

    assert link.port == turn.agent.daemon.port
    assert turn.agent.get(link.path).body == bytes(300_000)
    assert other.agent.get(link.path).status == 404
    turn.finish(), other.finish()


def test_an_agent_needs_a_yes_to_send_a_delegate_outside_its_own_workspace(tmp_path):
    bench = Bench(tmp_path, workspace_roots=[projects := tmp_path / "projects"])
    with bench.daemon, ThreadPoolExecutor() as pool:
        thread = bench.thread(bench.user(), "lead")
        turn = bench.begin(thread, canApprove=True, workingDirectory=str(projects / "own"))

        def edit_in(directory):
            order = {"prompt": "EDIT notes.txt", "workingDirectory": str(projects / directory)}
            return turn.agent.post("agents/plain/run", order)

        assert ok(edit_in("own/part"))["output"] == "allow"
        for decision, status in (("deny", 403), ("allow", 200)):
            held = pool.submit(edit_in, "own/../other")
            eventually(lambda held=held: held.done() or thread.call("session.get")["approvals"])
            [approval] = thread.call("session.get")["approvals"]
            assert "own/../other" in approval["command"]
            thread.call("session.approve", approvalId=approval["approvalId"], decision=decision)
            assert held.result().status == status
        turn.finish()


def test_only_an_agent_that_may_delegate_reaches_a_remotes_agents(bench, root, tmp_path):
    with Daemon(tmp_path, providers={"far": scripted_agent.settings(tmp_path / "agent")}) as far:
        bench.admin.configure(remoteAllowlist=["127.0.0.1"])
        bench.admin.set_secret(root, Client(far).mint(allow("**")).key)
        bench.admin.mount(root, "remote", baseUrl=far.url, skRef=root)
        user, run = bench.user(allow(f"{root}/**")), f"{root}/agents/far/run"
        lead, plain = (bench.begin(bench.thread(user, provider)) for provider in ("lead", "plain"))

        assert error_of(plain.agent.post(run, {"prompt": "hi"})) == (404, "not_found")
        assert run not in projected(plain.agent)
        assert lead.agent.call(run, prompt="SAY plum")["output"] == "plum"
        lead.finish(), plain.finish()
