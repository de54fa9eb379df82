"""Reuses freed memory, and collects garbage when memory has grown.

Python collects by the number of new objects. A few large prompts or bodies in dead cycles, such as
any failure's traceback makes, could reach gigabytes first.
"""

import ctypes
import gc
import mmap
from pathlib import Path
from typing import Any

from twisted.application.internet import TimerService

LOOK_SECONDS = 0.25
#: The growth that brings a collection is the larger of these, so its cost stays in proportion.
GROWTH_BYTES, GROWTH_SHARE = 64 << 20, 0.25
#: A full collection stalls a busy daemon, so a large request gets this many looks to give its memory back.
#: It gets none once the growth is this many times too much.
PATIENT_LOOKS, URGENT = 40, 3
# Only glibc has them, and only glibc holds on to large blocks that were freed.
_trim, _tune = (getattr(ctypes.CDLL(None), name, lambda *_: None) for name in ("malloc_trim", "mallopt"))
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


class Collector(TimerService):
    def __init__(self, clock: Any) -> None:
        super().__init__(LOOK_SECONDS, self._look)
        self.clock = clock
        self._lowest, self._looks = _resident_bytes(), 0
        # Fresh pages are a quarter of a large prompt's cost. All threads share the spare ones.
        _tune(_M_MMAP_THRESHOLD, 16 << 20)
        _tune(_M_TRIM_THRESHOLD, GROWTH_BYTES)
        _tune(_M_ARENA_MAX, 1)

    def _look(self) -> None:
        try:
            resident = _resident_bytes()
            excess = (resident - self._lowest) / max(GROWTH_BYTES, self._lowest * GROWTH_SHARE)
            self._looks = self._looks + 1 if excess > 1 else 0
            if excess > URGENT or self._looks > PATIENT_LOOKS:
                gc.collect()
                _trim(0)
                self._lowest, self._looks = _resident_bytes(), 0
        except OSError:  # No descriptor is free just now.
            return
        self._lowest = min(self._lowest, resident)


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
