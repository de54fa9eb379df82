"""What takes time or a full socket, on a `Clock` and a line that only records."""

from contextlib import nullcontext

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from tests.support.tree import ADMIN
from xwbridge.nodes.device.hub import MAX_CALLS_IN_FLIGHT, STALE_SECONDS, Hub
from xwbridge.storage.cluster import Cluster
from xwbridge.tree.drain import InFlight
from xwbridge.tree.errors import NotDispatched
from xwbridge.tree.node import DeviceMark, Node
from xwbridge.tree.replicas import Replicas

NODE = Node("lab/jobs", "tool", "Jobs", "key", "", "", device=DeviceMark("lab", "lab"))


class Line:
    seen_at = 0
    backlog = None

    def __init__(self):
        self.waiting, self.sent = {}, []
        self.send = self.sent.append

    def serves(self, device, key_id):
        return True

    def when_writable(self):
        return self.backlog


@pytest.fixture
def parts():
    clock, line = Clock(), Line()
    hub = Hub(clock, Replicas(clock, Cluster()), InFlight(), lambda *call: nullcontext({}), call_seconds=60)
    hub.lines["lab"] = line
    return clock, hub, line


def call(hub):
    outcome = []
    Deferred.fromCoroutine(hub.call(NODE, "jobs/build", {}, ADMIN)).addBoth(outcome.append)
    return outcome


def test_a_connected_device_that_stays_silent_turns_stale(parts):
    clock, hub, _ = parts
    for seconds, state in ((STALE_SECONDS, "online"), (1, "stale")):
        clock.advance(seconds)
        assert hub.presence("lab").state == state


def test_a_call_behind_a_backlog_is_never_sent_late(parts):
    clock, hub, line = parts
    line.backlog = Deferred()
    outcome = call(hub)
    clock.advance(60)
    assert (outcome[0].type, line.sent) == (NotDispatched, [])


def test_calls_in_flight_are_bounded(parts):
    _, hub, line = parts
    *_, [last] = [call(hub) for _ in range(MAX_CALLS_IN_FLIGHT + 1)]
    assert (last.type, len(line.sent)) == (NotDispatched, MAX_CALLS_IN_FLIGHT)
