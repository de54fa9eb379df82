"""Measures how long the reactor keeps ready work waiting."""

from typing import Any

from twisted.application.service import Service

from xwbridge.observe import metrics

PROBE_SECONDS = 0.25


class LagProbe(Service):
    def __init__(self, clock: Any) -> None:
        self._clock = clock

    def startService(self) -> None:
        super().startService()
        self._timer = self._clock.callLater(0, self._arm)  # The rest of the start is no lag.

    def stopService(self) -> None:
        super().stopService()
        self._timer.cancel()

    def _arm(self) -> None:
        self._timer = self._clock.callLater(PROBE_SECONDS, self._measure)

    def _measure(self) -> None:
        metrics.reactor_lag_seconds.observe((), max(0.0, self._clock.seconds() - self._timer.getTime()))
        self._arm()
