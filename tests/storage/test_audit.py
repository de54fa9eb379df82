import pytest
from twisted.internet.defer import Deferred, fail, maybeDeferred
from twisted.internet.task import Clock
from twisted.logger import capturedLogs, formatEvent

from xwbridge.observe import audit, metrics
from xwbridge.storage import audit as stored
from xwbridge.storage.audit import FLUSH_SECONDS, KEPT_SECONDS, SWEEP_SECONDS, AuditTrail, position_at
from xwbridge.storage.database import Database, StorageFailure


class FlakyDatabase(Database):
    """Without threads. `fault` is "refuses", or "doubts" for a commit that goes through and seems not to."""

    fault = ""

    def read(self, transaction, *args):
        return maybeDeferred(self.at_start, transaction, *args)

    def write(self, transaction, *args):
        done = None if self.fault == "refuses" else self.read(transaction, *args)
        return fail(StorageFailure("full")) if self.fault else done


@pytest.fixture
def clock():
    (clock := Clock()).advance(2 * KEPT_SECONDS)
    return clock


@pytest.fixture
def database(clock, tmp_path):
    audit.take()
    yield (database := FlakyDatabase(clock, tmp_path))
    database.close()


def started(clock, database, **options):
    (trail := AuditTrail(clock, database, **options)).startService()
    return trail


def record(*targets, change=False):
    for target in targets:
        audit.record(audit.Entry("id", "http", "call", target, change=change))


def page(trail, before=None, wanted=bool):
    pages = []
    Deferred.fromCoroutine(trail.page(before, position_at(0), wanted, 100, changes=False)).addCallback(
        pages.append
    )
    return [entry.target for entry in pages[0][0]], pages[0][1]


def test_replicas_write_one_trail_unasked(clock, database):
    first, second = AuditTrail(clock, database), AuditTrail(clock, database)
    for trail, target in ((first, "a"), (second, "b"), (first, "c")):
        trail.startService()
        record(target)
        clock.advance(FLUSH_SECONDS)
        assert trail.backlog == 0
        trail.stopService()
        clock.advance(1)
    assert page(second) == (["c", "b", "a"], None)


@pytest.mark.parametrize("fault", ["refuses", "doubts"])
def test_a_failed_write_is_made_good_once(clock, database, fault):
    trail, database.fault = started(clock, database), fault
    for target in "ab":
        record(target)
        clock.advance(FLUSH_SECONDS)
    assert trail.backlog == 2
    database.fault = ""
    assert page(trail) == (["b", "a"], None)


def test_a_full_backlog_drops_calls_and_keeps_changes(clock, database):
    trail, dropped = started(clock, database), metrics.audit_dropped.counts[()]
    record(*["call"] * (audit.MAX_BACKLOG + 3))
    record("change", change=True)
    assert metrics.audit_dropped.counts[()] == dropped + 3
    assert page(trail)[0][:2] == ["change", "call"]


def test_a_change_that_cannot_be_stored_at_a_stop_goes_to_the_log(clock, database):
    trail, database.fault = started(clock, database), "refuses"
    record("system/sk/write", change=True)
    with capturedLogs() as events:
        trail.stopService()
    assert "system/sk/write" in formatEvent(events[0])


def test_calls_push_out_older_calls_and_only_age_removes_a_change(clock, database):
    trail = started(clock, database, kept_entries=2)
    record("change", change=True)
    for target in "abcd":
        record(target)
        clock.advance(FLUSH_SECONDS)
    clock.advance(SWEEP_SECONDS)
    assert page(trail)[0] == ["d", "c", "change"]
    clock.advance(KEPT_SECONDS)
    assert page(trail)[0] == []


def test_a_search_pauses_and_goes_on(clock, database, monkeypatch):
    monkeypatch.setattr(stored, "MAX_SCANNED", 400)
    trail = started(clock, database)
    record("rare", *["common"] * 999)
    found, rest = page(trail, wanted=lambda entry: entry.target == "rare")
    assert found == []
    assert page(trail, rest, lambda entry: entry.target == "rare")[0] == ["rare"]
