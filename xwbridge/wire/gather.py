"""Reads a busy upstream in batches. Waking up for each of its deltas costs more than handling it."""

from typing import Any

from xwbridge.wire.beat import BEAT_SECONDS, beat_of

#: Pauses begin after this many reads in a row that came this quickly, or held this much.
_BUSY_READS, _QUICK_SECONDS, _BATCH_BYTES = 32, 0.0015, 2048
#: While a turn's first text may be about to come. Otherwise a pause lasts until the beat.
_SHORT_PAUSE_SECONDS = 0.003
#: After a pause that may have held up the sender, there is none of that length for this long.
CATCH_UP_SECONDS = 0.25


class Gatherer:
    def __init__(self, clock: Any, transport: Any, flood_bytes: int) -> None:
        """With `flood_bytes` unread, the transport may have been full."""
        self._clock, self._transport, self._beat = clock, transport, beat_of(clock)
        self._flood_bytes = flood_bytes
        self._last_read, self._pause_seconds = 0.0, BEAT_SECONDS
        self._not_before = {BEAT_SECONDS: 0.0, _SHORT_PAUSE_SECONDS: 0.0}
        self._busy_reads = self._batch_bytes = 0
        self._paused = False

    def on_read(self, size: int, *, ends_a_message: bool) -> None:
        now = self._clock.seconds()
        busy = now - self._last_read < _QUICK_SECONDS or size >= _BATCH_BYTES
        self._last_read, self._busy_reads = now, self._busy_reads + 1 if busy else 0
        # TLS hands over one read in many records, so more may come after the pause has begun.
        self._batch_bytes = size + (self._batch_bytes if self._paused else 0)
        if self._batch_bytes >= self._flood_bytes:
            self._not_before[BEAT_SECONDS] = self._not_before[self._pause_seconds] = now + CATCH_UP_SECONDS
            self._read_on()
        elif self._busy_reads >= _BUSY_READS and ends_a_message and not self._paused:
            self._pause(now)

    def on_send(self) -> None:
        """Requests and answers that take turns are never held up, however quick they are."""
        self._busy_reads = 0
        self._read_on()

    def _pause(self, now: float) -> None:
        if now >= self._not_before[BEAT_SECONDS] and not self._beat.impatient:
            self._pause_seconds = BEAT_SECONDS
            self._beat.read(self._read_on)
        elif now >= self._not_before[_SHORT_PAUSE_SECONDS]:
            self._pause_seconds = _SHORT_PAUSE_SECONDS
            self._clock.callLater(_SHORT_PAUSE_SECONDS, self._read_on)
        else:
            return
        self._paused = True
        self._transport.pauseProducing()

    def _read_on(self) -> None:
        if self._paused:
            self._last_read, self._paused = self._clock.seconds(), False
            self._transport.resumeProducing()
