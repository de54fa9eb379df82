"""Two replicas behind Caddy, under load, while a replica, Redis and PostgreSQL fail in turn."""

import http.client
import itertools
import signal
import sys
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import App
from tests.support.caddy import behind_caddy
from tests.support.cluster import Replicas
from tests.support.devices import RealDevice, ended
from tests.support.htbp import Client, allow, ok
from tests.support.mcp import HERE
from tests.support.postgres import Postgres
from tests.support.redis import Redis

pytestmark = pytest.mark.programs

#: What a client sees of a connection that breaks, or of a proxy's empty 502.
BROKEN = (OSError, http.client.HTTPException, StopIteration, ValueError)
NOTE = "device/pi/mcp/tally/note"


def insist(attempt):
    """As a client does: the same request again, until it has an answer."""

    def once():
        with suppress(*BROKEN):
            return attempt()

    return eventually(once, 90, pause=0.1)


def post(client, path, body, **headers):
    def attempt():
        reply = client.post(path, body, **headers)
        assert reply.status in (200, 202, 502, 503), reply.text
        return reply.status < 300 and reply

    return insist(attempt).json


class Workload:
    """`step` does one thing to its end, and `check` sees that all of them happened, once."""

    def __init__(self):
        self.done = {}

    def run(self, stopping):
        for number in itertools.takewhile(lambda _: not stopping.is_set(), itertools.count()):
            self.done[number] = self.step(number)
            time.sleep(0.05)


class Turns(Workload):
    def __init__(self, front, agent_directory, name):
        super().__init__()
        self.thread, self.agent_directory = App(front).thread("agent", name), agent_directory

    def step(self, number):
        def attempt():
            words = f"{self.thread.id}-{number}"
            return self.thread.send(f"SAY {words}", clientRequestId=words).response.get("result")

        return insist(attempt)

    def check(self):
        frames = scripted_agent.received(self.agent_directory)
        prompts = [f["params"]["prompt"][0]["text"] for f in frames if f.get("method") == "session/prompt"]
        runs = Counter(scripted_agent.DIRECTIVE.findall(prompt)[-1][1].strip() for prompt in prompts)
        assert max(runs.values()) == 1
        for number, result in self.done.items():
            if result["success"]:
                assert result["output"] == self.step(number)["output"]
                # After a takeover, a notice follows the words.
                words = result["output"].partition("\n")[0]
                assert (words, runs[words]) == (f"{self.thread.id}-{number}", 1)
        # A fault may cut off the turn that is running, which then says so.
        assert all(result["success"] for result in list(self.done.values())[-2:])


class Files(Workload):
    def __init__(self, admin):
        super().__init__()
        self.admin = admin
        admin.mount("files", "context", provider="storage")

    def step(self, number):
        entry = {"content": f"file {number}", "contentType": "text/plain"}
        post(self.admin, "files/write", {"path": str(number), "entry": entry})

    def check(self):
        for number in self.done:
            assert self.admin.call("files/get", path=str(number))["content"] == f"file {number}"


class Letters(Workload):
    """For a real device, which notes each text that it is sent in `tally`."""

    def __init__(self, admin, tally):
        super().__init__()
        self.admin, self.tally = admin, tally

    def step(self, number):
        body = {"~delivery": "mailbox", "text": f"letter{number}"}
        return post(self.admin, NOTE, body, **{"x-tb-idempotency-key": str(number)})

    def check(self):
        assert {ended(self.admin, operation)["state"] for operation in self.done.values()} == {"succeeded"}
        noted = [text for text in self.tally.read_text().split() if text.startswith("letter")]
        assert sorted(noted) == sorted(f"letter{number}" for number in self.done)


class Calls(Letters):
    """A live call has no idempotency key, so each attempt has a text of its own."""

    def step(self, number):
        def attempt():
            text = f"call-{uuid.uuid4()}"
            return self.admin.post(NOTE, {"text": text}).status == 200 and text

        return insist(attempt)

    def check(self):
        runs = Counter(self.tally.read_text().split())
        assert set(runs.values()) == {runs[text] for text in self.done.values()} == {1}


class Revocations(Workload):
    def __init__(self, admin):
        super().__init__()
        self.admin = admin

    def step(self, number):
        issued = post(self.admin, "system/sk/write", {"owner": "user:brief", "scopes": [allow("**")]})
        post(holder := Client(self.admin.daemon, issued["secret"]), "system/status/get", {})
        post(self.admin, "system/sk/update", {"id": issued["key"]["id"], "patch": {"disabled": True}})
        with suppress(*BROKEN):
            assert holder.get("~help").status != 200
        return holder

    def check(self):
        assert {holder.get("~help").status for holder in self.done.values()} == {401}


@pytest.mark.timeout(400)
def test_nothing_acknowledged_is_lost_or_run_twice_and_service_returns(tmp_path, seaweedfs):
    agents = {"agent": scripted_agent.settings(tmp_path / "agent", "--name", "gemini")}
    (tmp_path / "caddy").mkdir()
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis(tmp_path / "redis"))
        settings = {"providers": agents, "devices": {"lease_seconds": 5}}
        first, second = stack.enter_context(Replicas(tmp_path, postgres, redis, seaweedfs, **settings))
        front = stack.enter_context(behind_caddy(first, tmp_path / "caddy", second))
        for replica in (first, second):
            App(replica).wait_until_ready("agent")
        admin, tally = Client(front), tmp_path / "tally"
        servers = {"tally": {"command": [sys.executable, "-S", HERE / "tally_server.py", tally]}}
        stack.enter_context(RealDevice(admin, tmp_path / "device", "pi", mcp_servers=servers))
        workloads = [Turns(front, tmp_path / "agent", name) for name in "abcd"]
        for turns, replica in zip(workloads, itertools.cycle((first, second))):
            App(replica).thread("agent", turns.thread.id).say(f"SAY {turns.thread.id} lives here")
        workloads += [Files(admin), Letters(admin, tally), Calls(admin, tally), Revocations(admin)]

        def see_progress():
            for workload, running, before in [(w, r, len(w.done)) for w, r in runs.items()]:
                while len(workload.done) < before + 4:
                    with suppress(TimeoutError):
                        running.result(0.05)

        stopping, pool = threading.Event(), stack.enter_context(ThreadPoolExecutor(len(workloads)))
        stack.callback(stopping.set)
        runs = {workload: pool.submit(workload.run, stopping) for workload in workloads}
        see_progress()
        for fault in (
            lambda: first.stop(signal.SIGKILL),
            first.start,
            redis.restart,
            lambda: postgres.restart(signal.SIGQUIT),
        ):
            fault()
            see_progress()
        stopping.set()
        for running in runs.values():
            running.result()

        for replica in (first, second):
            eventually(lambda replica=replica: replica.http("GET", "/readyz").status == 200)
            assert ok(Client(replica).get("~help"))
        for workload in workloads:
            workload.check()
        assert second.log.count("Joined as replica") == 1
