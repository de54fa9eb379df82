from hypothesis import given
from hypothesis import strategies as st
from twisted.internet.task import Clock

from xwbridge.wire.deadlines import Deadlines

GRAIN = 2


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.none() | st.integers(0, 9), st.integers(0, 3))))
def test_a_key_is_late_within_a_grain_of_its_last_limit_unless_that_was_lifted(steps):
    def wait(seconds):
        for _ in range(seconds):
            clock.advance(1)
            while told:
                assert due.pop(told.pop()) <= clock.seconds()
            assert all(clock.seconds() < moment + GRAIN for moment in due.values())

    clock, due, told = Clock(), {}, []
    deadlines = Deadlines(clock, told.append, GRAIN)
    for key, seconds, pause in steps:
        if seconds is None:
            assert deadlines.pop(key, None) == due.pop(key, None)
        else:
            deadlines.allow(key, seconds)
            due[key] = clock.seconds() + seconds
        wait(pause)
        assert len(clock.getDelayedCalls()) <= 1
    wait(12)
    assert (due, clock.getDelayedCalls()) == ({}, [])


def test_what_one_late_key_does_to_the_others_counts():
    def on_late(key):
        told.append(key)
        if key == "first":
            del deadlines["lifted"]
            deadlines.allow("put off", 5)

    clock, told = Clock(), []
    deadlines = Deadlines(clock, on_late, GRAIN)
    for key in ("first", "lifted", "put off", "last"):
        deadlines.allow(key, 1)
    clock.advance(1)
    assert told == ["first", "last"]
    clock.advance(5)
    assert told == ["first", "last", "put off"]
