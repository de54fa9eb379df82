"""Times `session.attach` near the end of a short and of a long session. Prints one JSON line for each."""

import json
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

from tests.support import scripted_agent
from tests.support.app import App
from tests.support.daemon import Daemon

SIZES = (100, 100_000)


def lengthen(daemon, thread, size):
    """Repeat the session's first text until it has that many updates."""
    with sqlite3.connect(daemon.data_dir / "xwbridge.db") as database:
        [key] = database.execute("SELECT key FROM sessions WHERE id = ?", [thread.id]).fetchone()
        [last] = database.execute("SELECT max(seq) FROM updates WHERE session = ?", [key]).fetchone()
        body = b'"turnId":"t","seq":%d,"type":"delta","delta":"some words of an answer"}'
        rows = ((key, seq, body % seq) for seq in range(last + 1, size + 1))
        database.executemany("INSERT INTO updates VALUES (?, ?, ?)", rows)


def attach_ms(thread, size):
    started = time.perf_counter()
    assert len(thread.request("session.attach", afterSeq=size - 10).updates) == 10
    return (time.perf_counter() - started) * 1000


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with Daemon(directory, providers={"agent": scripted_agent.settings(directory / "agent")}) as daemon:
            threads = {size: App(daemon).thread("agent") for size in SIZES}
            for thread in threads.values():
                thread.say("hello")
            daemon.stop()
            for size, thread in threads.items():
                lengthen(daemon, thread, size)
            daemon.start()
            rounds = [[attach_ms(thread, size) for size, thread in threads.items()] for _ in range(200)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for size, median in zip(SIZES, medians, strict=True):
        figures = {"ms": round(median, 2), "ratio_to_short": round(median / medians[0], 2)}
        print(json.dumps({"workload": f"attach_after_{size}_updates", **figures}))


if __name__ == "__main__":
    main()
