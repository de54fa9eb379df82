"""Reuses freed memory, and collects garbage when memory has grown.

Python collects by the number of new objects. A few large prompts or bodies in dead cycles, such as
any failure's traceback makes, could reach gigabytes first.
"""

import ctypes
import gc
import mmap
import time
from pathlib import Path
from typing import Any

from twisted.application.internet import TimerService

LOOK_SECONDS = 0.25
#: The growth that brings a collection is the larger of these, so its cost stays in proportion.
GROWTH_BYTES, GROWTH_SHARE = 64 << 20, 0.25
#: A collection stalls every stream. While this share of a core is in use, it waits for more growth.
BUSY_SHARE, BUSY_GROWTH_FACTOR = 0.1, 3
# Only glibc has them, and only glibc holds on to large blocks that were freed.
_trim, _tune = (getattr(ctypes.CDLL(None), name, lambda *_: None) for name in ("malloc_trim", "mallopt"))
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_NEVER = 2**31 - 1


class Collector(TimerService):
    def __init__(self, clock: Any) -> None:
        super().__init__(LOOK_SECONDS, self._look)
        self.clock = clock
        self._lowest, self._spent = _resident_bytes(), time.process_time()
        # Fresh pages are a quarter of a large prompt's cost. All threads share the spare ones.
        _tune(_M_MMAP_THRESHOLD, 16 << 20)
        _tune(_M_TRIM_THRESHOLD, GROWTH_BYTES)
        _tune(_M_ARENA_MAX, 1)
        # Python itself then looks only at the latest objects, which is brief, and leaves the rest to us.
        gc.set_threshold(gc.get_threshold()[0], _NEVER)

    def _look(self) -> None:
        spent_before, self._spent = self._spent, time.process_time()
        factor = BUSY_GROWTH_FACTOR if self._spent - spent_before > BUSY_SHARE * LOOK_SECONDS else 1
        try:
            resident = _resident_bytes()
            if resident - self._lowest > factor * max(GROWTH_BYTES, self._lowest * GROWTH_SHARE):
                gc.collect()
                _trim(0)
                self._lowest = _resident_bytes()
        except OSError:  # No descriptor is free just now.
            return
        self._lowest = min(self._lowest, resident)


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
