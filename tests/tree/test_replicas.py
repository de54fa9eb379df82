"""What one replica may conclude from another's answer, or its silence."""

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from xwbridge.storage.cluster import Cluster
from xwbridge.storage.database import CommitUnknown, StorageFailure
from xwbridge.tree.errors import HtbpError, NotDispatched, unavailable
from xwbridge.tree.replicas import Replicas
from xwbridge.wire.channel import Channel


class End(Channel):
    def send(self, message):
        self.other.receiver(message)


class Looped(Cluster):
    """It dials itself."""

    async def dial(self, replica_id, kind):
        near, far = End(), End()
        near.other, far.other = far, near
        self.acceptors[kind](far)
        return near


def ask(work):
    replicas, outcome = Replicas(clock := Clock(), Looped()), []

    async def run(params):
        return await work

    replicas.offer("work", object, run)
    asking = Deferred.fromCoroutine(replicas.ask("other", "work", {}, 10))
    return clock, asking.addBoth(outcome.append), outcome


@pytest.mark.parametrize(
    ("raised", "kind", "retryable"),
    [
        (NotDispatched("offline"), NotDispatched, True),
        (unavailable("A device says so", retryable=True), HtbpError, True),
        (StorageFailure("full"), HtbpError, True),
        (CommitUnknown("cut off"), HtbpError, False),
    ],
)
def test_a_failure_keeps_its_facts(raised, kind, retryable):
    *_, outcome = ask(work := Deferred())
    work.errback(raised)
    assert (outcome[0].type, outcome[0].value.retryable) == (kind, retryable)


def test_after_silence_the_work_may_have_run():
    clock, _, outcome = ask(Deferred())
    clock.advance(10)
    assert (outcome[0].type, outcome[0].value.retryable) == (HtbpError, False)


def test_cancelling_reaches_the_work():
    cancelled = []
    _, asking, _ = ask(work := Deferred(cancelled.append))
    asking.cancel()
    assert cancelled == [work]
