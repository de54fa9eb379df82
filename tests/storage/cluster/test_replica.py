"""Two replicas in this process, on a real database and without Redis."""

import pytest
import pytest_twisted
from pytest_twisted import ensureDeferred
from twisted.internet import reactor
from twisted.internet.defer import Deferred, gatherResults
from twisted.internet.task import deferLater

from xwbridge.config import ClusterSettings
from xwbridge.storage import news
from xwbridge.storage.cluster import Deposed, leases
from xwbridge.storage.cluster.claims import owners_txn
from xwbridge.storage.cluster.replica import Replica
from xwbridge.storage.database import Database
from xwbridge.storage.records import Records
from xwbridge.storage.schema import records
from xwbridge.wire.waiting import Latch

pytestmark = pytest.mark.programs


class Node:
    def __init__(self, directory, url):
        self.database, self.changes = Database(reactor, directory, url), []
        self.notes = Records(self.database, records.notes, str, lambda *change: self.changes.append(change))
        settings = ClusterSettings(lease_seconds=600)
        self.cluster = Replica(reactor, self.database, directory, settings, "", lambda: "http://127.0.0.1:1")

    async def stop(self):
        if self.cluster.running:
            await self.cluster.stopService()
        self.database.close()


@pytest_twisted.async_yield_fixture()
async def pair(tmp_path, postgres):
    """The first has started."""
    url = postgres.new_database()
    nodes = [Node(tmp_path / name, url) for name in "ab"]
    nodes[0].cluster.startService()
    yield nodes
    for node in nodes:
        await node.stop()


def heard(subscribe):
    latch = Latch()
    subscribe(lambda: latch.fire(None))
    return latch.wait().addTimeout(30, reactor)


@ensureDeferred
async def test_a_name_has_one_owner_until_it_is_released_seized_or_orphaned(pair):
    a, b = (node.cluster for node in pair)
    b.startService()
    names = [f"name/{number}" for number in range(20)]
    claims = [Deferred.fromCoroutine(each.claim(name)) for name in names for each in (a, b)]
    owners = await gatherResults(claims)
    assert owners[::2] == owners[1::2]
    assert await pair[0].database.read(owners_txn, "name/") == dict(zip(names, owners[::2], strict=True))

    await a.seize("x")
    b.release("x")
    assert await b.claim("x") == a.id
    await b.seize("x")
    b.release("x")
    await b.claim("y")
    assert await a.owner("x") is None

    lost = heard(a.on_replica_lost)
    await b.stopService()
    await lost
    assert await a.claim("y") == a.id


@ensureDeferred
async def test_a_replica_without_its_lease_can_neither_write_nor_claim(pair):
    a, b = pair
    await a.database.write(a.cluster.fence)
    await b.database.write(leases.remove_txn, a.cluster.id)
    with pytest.raises(Deposed):
        await a.database.write(a.cluster.fence)
    with pytest.raises(Deposed):
        await a.cluster.claim("name")
    await a.cluster.deposed.wait().addTimeout(30, reactor)


@ensureDeferred
async def test_an_announcement_reaches_every_replica(pair):
    pair[1].cluster.startService()
    hearing = [heard(lambda callback, node=node: node.cluster.subscribe("topic", callback)) for node in pair]
    pair[0].cluster.announce("topic")
    assert await gatherResults(hearing) == [None, None]


@pytest.mark.parametrize("kept", [2, 1000])
@ensureDeferred
async def test_a_replica_catches_up_however_much_of_the_log_is_left(pair, monkeypatch, kept):
    monkeypatch.setattr(news, "KEPT_ITEMS", kept)
    a, b = pair
    await b.notes.change(lambda: {"same": "0", "changed": "0", "gone": "0"})
    b.changes.clear()
    for id, value in [("changed", "1"), ("gone", None), ("new", "1"), ("brief", "1"), ("brief", None)]:
        await a.notes.put(id, value)
    b.cluster.startService()
    while not b.database.news.fresh:
        await deferLater(reactor, 0.01)
    assert b.notes.all == a.notes.all == {"same": "0", "changed": "1", "new": "1"}
    assert sorted(b.changes) == [("changed", "0", "1"), ("gone", "0", None), ("new", None, "1")]
