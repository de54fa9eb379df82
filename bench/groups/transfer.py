"""Objects into and out of the store, beside writing a file, which also ends with an fsync."""

import hashlib
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path

from bench.harness import Row, Run, limited
from tests.support import memory_mib
from tests.support.daemon import Daemon
from tests.support.htbp import Client, ok

WORKLOADS = ["upload", "upload_with_checksum", "download", "transfer_memory"]
MIB = 1 << 20
ADDED_MIB = 20

_BLOCK = os.urandom(MIB)


def upload(daemon: Daemon, mib: int, **declared: object) -> str:
    grant = Client(daemon).call("system/store/create_upload", contentType="a/b", size=mib * MIB, **declared)
    headers = grant["headers"] | {"Content-Length": mib * MIB}
    stored = ok(daemon.http("PUT", grant["url"], itertools.repeat(_BLOCK, mib), key=None, headers=headers))
    assert stored["size"] == mib * MIB
    return stored["uri"]


def download(daemon: Daemon, uri: str, mib: int) -> None:
    with daemon.open("GET", Client(daemon).call("system/store/read", uri=uri)["$ref"], key=None) as response:
        assert all(response.read(MIB) == _BLOCK for _ in range(mib))


def write_file(directory: Path, mib: int) -> None:
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        file.writelines(itertools.repeat(_BLOCK, mib))
        os.fsync(file.fileno())


def checksum_of(mib: int) -> dict[str, str]:
    digest = hashlib.sha256()
    for _ in range(mib):
        digest.update(_BLOCK)
    return {"algorithm": "sha256", "value": digest.hexdigest()}


def median_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


async def measure(run: Run) -> AsyncIterator[Row]:
    with Daemon(run.directory) as daemon:
        held = memory_mib(daemon.process.pid, "VmHWM")
        for mib in sorted(set(run.sizes(1, 256))):
            plain = {"writing a file": median_ms(partial(write_file, run.directory, mib))}
            works = {
                "upload": partial(upload, daemon, mib),
                "upload_with_checksum": partial(upload, daemon, mib, checksum=checksum_of(mib)),
                "download": partial(download, daemon, upload(daemon, mib), mib),
            }
            for name, work in works.items():
                yield Row(name, f"{mib} MiB", median_ms(work), "ms", plain)
        added = memory_mib(daemon.process.pid, "VmHWM") - held
        yield limited("transfer_memory", f"{mib} MiB", added, "MiB", ADDED_MIB)
