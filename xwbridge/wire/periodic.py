"""Work that repeats at an interval which may change."""

from collections.abc import Callable
from typing import Any

from twisted.application.service import Service
from twisted.internet.task import LoopingCall


class Periodic(Service):
    """Call `every` before it starts. `work` must not fail."""

    def __init__(self, clock: Any, work: Callable[[], object], *, at_once: bool) -> None:
        self._loop, self._at_once = LoopingCall(work), at_once
        self._loop.clock = clock

    def every(self, seconds: float) -> None:
        if seconds != self._loop.interval:
            self._loop.interval = seconds
            if self.running:
                self._loop.reset()

    def startService(self) -> None:
        super().startService()
        assert self._loop.interval
        self._loop.start(self._loop.interval, now=self._at_once)

    def stopService(self) -> None:
        super().stopService()
        self._loop.stop()
