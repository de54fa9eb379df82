import pytest
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport

from xwbridge.wire.beat import BEAT_SECONDS, beat_of
from xwbridge.wire.gather import CATCH_UP_SECONDS, Gatherer

FLOOD_BYTES = 32 << 10


class Upstream:
    def __init__(self):
        self.clock, self.transport = Clock(), StringTransport()
        self.clock.advance(1)
        self.gatherer, self.beat = Gatherer(self.clock, self.transport, FLOOD_BYTES), beat_of(self.clock)

    @property
    def paused(self):
        return self.transport.producerState == "paused"

    def read_until_paused(self, apart=0.0001, size=100, before_each=lambda: None):
        for _ in range(100):
            self.clock.advance(apart)
            before_each()
            self.gatherer.on_read(size, ends_a_message=True)
            if self.paused:
                return True
        return False


@pytest.fixture
def upstream():
    return Upstream()


def test_one_stream_at_a_models_pace_is_never_held_up(upstream):
    assert not upstream.read_until_paused(apart=0.005)


def test_quick_answers_to_our_requests_are_never_held_up(upstream):
    assert not upstream.read_until_paused(before_each=upstream.gatherer.on_send)


@pytest.mark.parametrize("records", [1, 4])
def test_a_sender_that_may_have_been_held_up_gets_shorter_pauses_and_then_none(upstream, records):
    for pause in (BEAT_SECONDS, 0.003):
        assert upstream.read_until_paused()
        upstream.clock.advance(pause)
        assert not upstream.paused
        for _ in range(records):
            upstream.gatherer.on_read(FLOOD_BYTES // records, ends_a_message=True)
        assert not upstream.paused
    assert not upstream.read_until_paused()
    upstream.clock.advance(CATCH_UP_SECONDS)
    assert upstream.read_until_paused()


def test_a_busy_upstream_is_read_on_each_beat_before_text_is_released(upstream):
    assert upstream.read_until_paused()
    for _ in range(3):
        was_paused = []
        upstream.beat.release(lambda was_paused=was_paused: was_paused.append(upstream.paused))
        upstream.clock.advance(BEAT_SECONDS * 0.9)
        assert (upstream.paused, was_paused) == (True, [])
        upstream.clock.advance(BEAT_SECONDS * 0.11)
        assert was_paused == [False]
        upstream.gatherer.on_read(10_000, ends_a_message=True)


def test_a_request_ends_a_pause(upstream):
    assert upstream.read_until_paused()
    upstream.gatherer.on_send()
    assert not upstream.paused


def test_pauses_are_short_while_a_first_text_is_awaited(upstream):
    upstream.beat.impatient.add("a turn")
    assert upstream.read_until_paused()
    upstream.clock.advance(0.003)
    assert not upstream.paused
