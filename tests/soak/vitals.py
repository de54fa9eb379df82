"""Samples of what the daemon holds, and the verdict on whether that stays flat."""

import os
import re
from pathlib import Path
from statistics import median

from tests.support import processes

#: How far each may rise from the second quarter of a run to the last. Caches fill during the first.
ALLOWED_RISE = {"memory_mib": 6, "descriptors": 10, "processes": 2, "threads": 4}


def sample(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return {
        "memory_mib": int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1024,
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "processes": len(processes.descendants(pid)),
        "threads": int(re.search(r"Threads:\s*(\d+)", status)[1]),
    }


def by_quarter(samples):
    """For each measure, its median in each quarter of the run."""
    size = len(samples) // 4
    quarters = [samples[start * size : (start + 1) * size] for start in range(4)]
    return {name: [median(each[name] for each in part) for part in quarters] for name in ALLOWED_RISE}


def rising(medians):
    return [name for name, (_, second, _, last) in medians.items() if last - second > ALLOWED_RISE[name]]
