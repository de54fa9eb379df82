from twisted.internet.task import Clock

from xwbridge.wire.periodic import Periodic


def test_a_new_interval_counts_from_now_and_the_same_one_changes_nothing():
    clock, runs = Clock(), []
    periodic = Periodic(clock, lambda: runs.append(clock.seconds()), at_once=False)
    periodic.every(900)
    periodic.startService()
    clock.advance(10)
    periodic.every(2)
    for _ in range(4):
        clock.advance(1)
        periodic.every(2)
    periodic.stopService()
    assert (runs, clock.getDelayedCalls()) == ([12, 14], [])
