import pytest
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport

from xwbridge.wire.gather import BEAT_SECONDS, Gatherer


@pytest.fixture
def clock():
    (clock := Clock()).advance(1000 * BEAT_SECONDS)
    return clock


@pytest.fixture
def transport():
    return StringTransport()


@pytest.fixture
def gatherer(clock, transport):
    return Gatherer(clock, transport)


def read_until_paused(clock, gatherer, transport, apart=0.0001):
    for _ in range(100):
        clock.advance(apart)
        gatherer.on_read(100)
        if transport.producerState == "paused":
            return True
    return False


def test_one_stream_at_a_models_pace_is_never_held_up(clock, gatherer, transport):
    assert not read_until_paused(clock, gatherer, transport, apart=0.005)


def test_a_busy_socket_is_read_just_ahead_of_each_half_beat(clock, gatherer, transport):
    assert read_until_paused(clock, gatherer, transport)
    for half_beats in (2001, 2002, 2003):
        (resume,) = clock.getDelayedCalls()
        assert 0 < half_beats * BEAT_SECONDS / 2 - resume.getTime() < 0.003
        clock.advance(resume.getTime() - clock.seconds())
        assert transport.producerState == "producing"
        clock.advance(0.003)
        gatherer.on_read(10_000)


def test_a_request_ends_a_long_pause_and_keeps_the_next_ones_short(clock, gatherer, transport):
    assert read_until_paused(clock, gatherer, transport)
    gatherer.on_send()
    assert transport.producerState == "producing"
    assert read_until_paused(clock, gatherer, transport)
    clock.advance(0.003)
    assert transport.producerState == "producing"
