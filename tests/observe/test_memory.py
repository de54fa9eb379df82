import gc
import time
import weakref

import pytest
from twisted.internet.task import Clock

from xwbridge.observe import memory


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize(
    ("busy_share", "growths", "collected"),
    [(0, 0.9, False), (0, 1.1, True), (0.5, 2.9, False), (0.5, 3.1, True)],
)
def test_growth_brings_a_collection_and_a_busy_daemon_waits_for_more(
    monkeypatch, busy_share, growths, collected
):
    clock = Clock()
    monkeypatch.setattr(memory, "_tune", lambda *setting: None)
    monkeypatch.setattr(gc, "set_threshold", lambda *thresholds: None)
    monkeypatch.setattr(time, "process_time", lambda: clock.seconds() * busy_share)
    monkeypatch.setattr(
        memory, "_resident_bytes", lambda: memory.GROWTH_BYTES * growths * bool(clock.seconds())
    )
    memory.Collector(clock).startService()
    cycle = Cycle()
    gc.collect()  # Which makes it old, so that no collection of the young takes it.
    garbage = weakref.ref(cycle)
    del cycle

    clock.advance(memory.LOOK_SECONDS)
    assert (garbage() is None) == collected
