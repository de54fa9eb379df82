"""Reads a busy upstream in batches. Waking up for each of its deltas costs more than handling it."""

from typing import Any

from xwbridge.wire.beat import beat_of

#: Pauses begin after this many reads in a row that came this quickly, or held this much.
_BUSY_READS, _QUICK_SECONDS, _BATCH_BYTES = 32, 0.0015, 2048
#: While a turn's first text may be about to come. Otherwise a pause lasts until the beat.
_SHORT_PAUSE_SECONDS = 0.003


class Gatherer:
    def __init__(self, clock: Any, transport: Any, most_per_read: int) -> None:
        self._clock, self._transport, self._beat = clock, transport, beat_of(clock)
        self._most_per_read = most_per_read
        self._last_read = 0.0
        self._busy_reads = 0
        self._paused = False

    def on_read(self, size: int) -> None:
        """Not for a read that ended inside a message: the rest of that should not wait."""
        now = self._clock.seconds()
        busy = now - self._last_read < _QUICK_SECONDS or size >= _BATCH_BYTES
        flooded = size > self._most_per_read * 3 // 4  # A pause would hold up the sender.
        self._last_read, self._busy_reads = now, self._busy_reads + 1 if busy and not flooded else 0
        if self._busy_reads >= _BUSY_READS:
            self._paused = True
            self._transport.pauseProducing()
            if self._beat.impatient:
                self._clock.callLater(_SHORT_PAUSE_SECONDS, self._read_on)
            else:
                self._beat.read(self._read_on)

    def on_send(self) -> None:
        """Requests and answers that take turns are never held up, however quick they are."""
        self._busy_reads = 0
        self._read_on()

    def _read_on(self) -> None:
        if self._paused:
            self._last_read, self._paused = self._clock.seconds(), False
            self._transport.resumeProducing()
