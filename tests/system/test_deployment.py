"""The job protocol of `system/deployment`."""

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from tests.support.tree import InlineDatabase
from xwbridge.system.deployment import LEASE_SECONDS, SILENCE_SECONDS, DeploymentCommands
from xwbridge.tree.commands import Arguments
from xwbridge.tree.errors import HtbpError
from xwbridge.wire import json

OLD = {"image": "one", "hostPort": 8787, "bindAddress": "127.0.0.1"}
NEW = OLD | {"image": "two"}


class Deployment:
    def __init__(self, directory):
        self.clock = Clock()
        self.database = InlineDatabase(self.clock, directory)
        handler = DeploymentCommands(self.clock, self.database, "ours")
        self._commands = {each.name: each for each in handler.commands()}

    def call(self, name, **arguments):
        """The result, or the status of the error."""
        outcome = []
        work = self._commands[name].run(json.decode(json.encode(arguments), Arguments), None)
        Deferred.fromCoroutine(work).addBoth(outcome.append)
        if error := getattr(outcome[0], "value", None):
            assert isinstance(error, HtbpError), error
            return error.status
        return json.decode(json.encode(outcome[0]), object)

    def claim(self, agent="a", observed=OLD):
        return self.call("claim", agentId=agent, instanceId="ours", observed=observed)["job"]

    def complete(self, job, **outcome):
        return self.call("complete", **{"jobId": job["jobId"], "leaseToken": job["leaseToken"], **outcome})

    def queue(self):
        self.claim()
        return self.call("update", expectedRevision=0, settings=NEW)

    @property
    def state(self):
        return self.call("status")["state"]


@pytest.fixture
def deployment(tmp_path):
    yield (deployment := Deployment(tmp_path))
    deployment.database.close()


def test_nothing_is_queued_before_an_executor_of_this_instance_reports(deployment):
    assert deployment.call("claim", agentId="a", instanceId="theirs", observed=OLD) == 409
    assert (deployment.state, deployment.call("update", expectedRevision=0, settings=NEW)) == (
        "unmanaged",
        503,
    )


def test_a_job_goes_to_one_executor_and_ends_once(deployment):
    assert deployment.queue()["state"] == "pending"
    assert [deployment.call("update", expectedRevision=n, settings=NEW) for n in (0, 1)] == [409, 409]
    lost, job = deployment.claim(), deployment.claim()
    assert (job["desired"], job["previous"], deployment.claim("b")) == (NEW, OLD, None)
    assert (deployment.state, deployment.complete(lost, ok=True)) == ("applying", 403)
    done = deployment.complete(job, ok=True)
    assert (done["state"], done["appliedRevision"], done["effective"]) == ("applied", 1, NEW)
    assert (deployment.complete(job, ok=True), deployment.complete(job, ok=False)) == (done, 409)
    deployment.claim(observed=OLD)
    assert deployment.state == "drifted"
    deployment.clock.advance(SILENCE_SECONDS)
    assert deployment.state == "disconnected"


def test_a_lease_that_lapses_fails_its_job_and_makes_room_for_the_next(deployment):
    deployment.queue()
    job = deployment.claim()
    deployment.clock.advance(LEASE_SECONDS)
    assert (deployment.state, deployment.complete(job, ok=True), deployment.claim()) == ("failed", 409, None)
    assert deployment.call("update", expectedRevision=1, settings=NEW)["state"] == "pending"


@pytest.mark.parametrize(
    "bad",
    [{"image": "a\n"}, {"image": "$(id)"}, {"hostPort": 0}, {"stateDirectory": "here"}, {"user": "root"}],
)
def test_bad_settings_are_refused(deployment, bad):
    deployment.claim()
    assert deployment.call("update", expectedRevision=0, settings=OLD | bad) == 400
