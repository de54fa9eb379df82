"""Reads a busy upstream in batches. Waking up for each of its deltas costs more than handling it."""

from typing import Any

from twisted.internet.interfaces import IDelayedCall, IReactorTime

#: Merged text is released on this beat. It leaves room, within the 50 ms allowed, for the commit.
BEAT_SECONDS = 0.045
#: Pauses begin after this many reads in a row that came this quickly, or held this much.
_BUSY_READS, _QUICK_SECONDS, _BATCH_BYTES = 8, 0.0015, 2048
#: For this long after a request, its first answer may be about to come, so pauses are short.
_EXPECTANT_SECONDS, _SHORT_PAUSE_SECONDS = 0.1, 0.003
#: Other pauses end just ahead of each half beat, so the text in them misses no release.
_LEAD_SECONDS = 0.002


def until_beat(now: float, period: float = BEAT_SECONDS) -> float:
    return period - now % period


class Gatherer:
    def __init__(self, clock: IReactorTime, transport: Any) -> None:
        self._clock, self._transport = clock, transport
        self._last_read = self._last_sent = 0.0
        self._busy_reads = 0
        self._long_pause: IDelayedCall | None = None

    def on_read(self, size: int) -> None:
        """Not for a read that ended inside a message: the rest of that should not wait."""
        now = self._clock.seconds()
        busy = now - self._last_read < _QUICK_SECONDS or size >= _BATCH_BYTES
        self._last_read, self._busy_reads = now, self._busy_reads + 1 if busy else 0
        if self._busy_reads >= _BUSY_READS:
            self._transport.pauseProducing()
            if now - self._last_sent < _EXPECTANT_SECONDS:
                self._clock.callLater(_SHORT_PAUSE_SECONDS, self._read_on)
            else:
                pause = until_beat(now + _LEAD_SECONDS, BEAT_SECONDS / 2)
                self._long_pause = self._clock.callLater(pause, self._read_on)

    def on_send(self) -> None:
        self._last_sent = self._clock.seconds()
        if self._long_pause:
            self._long_pause.cancel()
            self._read_on()

    def _read_on(self) -> None:
        self._last_read, self._long_pause = self._clock.seconds(), None
        self._transport.resumeProducing()
