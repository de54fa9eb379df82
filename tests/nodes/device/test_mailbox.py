"""The mailbox on a real database and a `Clock`, beside a model of what it promises."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    invariant,
    multiple,
    rule,
    run_state_machine_as_test,
)
from msgspec import Raw
from twisted.internet.task import Clock

from tests.support.tree import InlineDatabase, Parts
from xwbridge.access.keys import Key
from xwbridge.access.vault import Vault
from xwbridge.nodes.device.mailbox import rows, shapes, steps
from xwbridge.nodes.device.mailbox.mailbox import KEEP_SECONDS, Letter, Mailbox
from xwbridge.storage.schema.devices import operations
from xwbridge.tree.errors import ErrorBody, HtbpError
from xwbridge.tree.node import DeviceMark
from xwbridge.tree.paging import MAX_LIMIT

LEASE, QUOTA = 60, 4
CALLER, DEVICE = Key("caller", "ann"), Key("device", "lab")


class Database(InlineDatabase):
    read = InlineDatabase.write


class Office:
    """Calls the mailbox, and gives the answer or the error's code."""

    begin, finish = Parts.begin, Parts.finish

    def __init__(self, database, directory):
        self.clock, self.database, self._directory = Clock(), database, directory
        database.at_start(lambda connection: connection.execute(operations.delete()))
        self.restart()

    def restart(self):
        self.mailbox = Mailbox(
            self.clock, self.database, Vault(self.clock, self.database, self._directory), LEASE
        )

    def ask(self, verb, *arguments):
        try:
            return self.finish(getattr(self.mailbox, verb)(*arguments))
        except HtbpError as error:
            return error.code

    def enqueue(self, number=0, ttl=1000, key=None):
        arguments, mark = {"n": Raw(b"%d" % number)}, DeviceMark("lab", "lab")
        return self.ask("enqueue", Letter(mark, DEVICE.id, "lab/a/b", "a/b", arguments, CALLER, ttl, key))

    def as_device(self, verb, body):
        return self.ask(verb, lambda key, path: None, DEVICE, body)

    def listed(self):
        return self.ask(
            "list", CALLER, shapes.ListOperations("lab", shapes.ListOptions(limit=MAX_LIMIT))
        ).items


@pytest.fixture(scope="module")
def new_office():
    with tempfile.TemporaryDirectory() as name:
        database = Database(None, Path(name))
        yield lambda: Office(database, Path(name))
        database.close()


@dataclass
class Expected:
    request: tuple
    key: str | None
    expires: float
    state: str = "queued"
    attempt: int = 0
    lease: str = ""
    lease_until: float = 0
    cancel_asked: bool = False

    @property
    def is_open(self):
        return self.state in ("queued", "claimed")


class Model(RuleBasedStateMachine):
    ids, leases = Bundle("ids"), Bundle("leases")

    def __init__(self, office):
        super().__init__()
        self.office, self.expected, self.now = office, {}, 0

    @rule(
        target=ids, number=st.integers(0, 1), ttl=st.sampled_from([90, 500]), key=st.sampled_from([None, "k"])
    )
    def enqueue(self, number, ttl, key):
        answer = self.office.enqueue(number, ttl, key)
        if earlier := next((id for id, each in self.expected.items() if key and each.key == key), None):
            same = self.expected[earlier].request == (number, ttl)
            assert (answer.operation_id if same else answer) == (earlier if same else "conflict")
        elif sum(each.is_open for each in self.expected.values()) == QUOTA:
            assert answer == "rate_limited"
        else:
            self.expected[answer.operation_id] = Expected((number, ttl), key, self.now + ttl)
            return answer.operation_id
        return multiple()

    @rule(target=leases)
    def claim(self):
        free = {id for id, each in self.expected.items() if each.is_open and each.lease_until <= self.now}
        got = self.office.as_device("claim", shapes.Claim("lab")).operation
        if not free:
            assert got is None
            return multiple()
        assert got.operation_id in free
        each = self.expected[got.operation_id]
        assert (int(bytes(got.arguments["n"])), bool(got.cancel_requested_at)) == (
            each.request[0],
            each.cancel_asked,
        )
        assert got.lease_id != each.lease
        each.state, each.attempt, each.lease, each.lease_until = (
            "claimed",
            each.attempt + 1,
            got.lease_id,
            self.now + LEASE,
        )
        return got.operation_id, got.lease_id

    def holds(self, id, lease):
        each = self.expected[id]
        return (each.state, each.lease) == ("claimed", lease) and self.now < each.lease_until

    @rule(lease=leases)
    def renew(self, lease):
        answer, each = self.office.as_device("renew", shapes.OfLease("lab", *lease)), self.expected[lease[0]]
        if self.holds(*lease):
            assert bool(answer.cancel_requested_at) == each.cancel_asked
            each.lease_until = self.now + LEASE
        else:
            assert answer == "conflict"

    @rule(lease=leases, outcome=st.sampled_from(["succeeded", "failed", "rejected", "result_unknown"]))
    def complete(self, lease, outcome):
        said = {"result": Raw(b"1")} if outcome == "succeeded" else {"error": ErrorBody("internal", "No")}
        answer = self.office.as_device("complete", shapes.Completion("lab", *lease, outcome, **said))
        each = self.expected[lease[0]]
        if self.holds(*lease) or (each.state, each.lease) == (outcome, lease[1]):
            each.state = outcome
            assert (answer.result, answer.error) == (said.get("result"), said.get("error"))
        else:
            assert answer == "conflict"

    @rule(id=ids)
    def cancel(self, id):
        each = self.expected[id]
        each.cancel_asked |= each.state == "claimed"
        each.state = "cancelled" if each.state == "queued" else each.state
        assert self.office.ask("cancel", CALLER, shapes.OfOperation("lab", id)).state == each.state

    @rule(seconds=st.sampled_from([1, 30, 59, 60]), restart=st.booleans())
    def wait(self, seconds, restart):
        self.office.clock.advance(seconds)
        self.now += seconds
        if restart:
            self.office.restart()
        for each in self.expected.values():
            each.state = "expired" if each.is_open and each.expires <= self.now else each.state

    @invariant()
    def the_listing_agrees(self):
        found = {
            s.operation_id: (s.state, s.attempt, s.execution_may_have_occurred) for s in self.office.listed()
        }
        assert found == {
            id: (each.state, each.attempt, each.state in ("expired", "result_unknown") and each.attempt > 0)
            for id, each in self.expected.items()
        }


def test_the_mailbox_follows_its_model(new_office, monkeypatch):
    monkeypatch.setattr(steps, "MAX_OPEN", QUOTA)
    run_state_machine_as_test(
        lambda: Model(new_office()), settings=settings(max_examples=40, stateful_step_count=40)
    )


def test_an_ended_operation_is_kept_for_a_week(new_office):
    office = new_office()
    office.enqueue(ttl=10)
    for seconds, count in ((KEEP_SECONDS, 1), (11, 0)):
        office.clock.advance(seconds)
        office.ask("clean_up")
        assert len(office.listed()) == count


def test_a_claim_that_another_process_overtook_changes_nothing(new_office, monkeypatch):
    office, look = new_office(), rows.claimable_txn
    office.enqueue()
    stale = [office.database.at_start(look, "lab", DEVICE.id, 0, ())]
    winner = office.as_device("claim", shapes.Claim("lab")).operation
    monkeypatch.setattr(rows, "claimable_txn", lambda *given: stale.pop() if stale else look(*given))
    assert office.as_device("claim", shapes.Claim("lab")).operation is None
    assert office.as_device("renew", shapes.OfLease("lab", winner.operation_id, winner.lease_id)).lease_until
