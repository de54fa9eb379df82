from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from tests.support.tree import InlineDatabase
from xwbridge.storage.records import Records
from xwbridge.storage.schema import records


def test_a_long_queue_of_refused_changes_does_not_stop_the_next(tmp_path):
    database, disk, refusals = InlineDatabase(Clock(), tmp_path), Deferred(), []
    stored = Records(database, records.notes, str)
    database.write = lambda *_: disk
    stored.put("slow", "first")
    del database.write

    def refuse():
        raise LookupError

    for _ in range(2000):
        stored.change(refuse).addErrback(lambda failure: refusals.append(failure.type))
    stored.put("next", "last")
    assert not stored.all
    disk.callback(None)
    assert (refusals, stored.all) == ([LookupError] * 2000, {"slow": "first", "next": "last"})
