"""Measure the store and contexts on local files, beside a plain copy of the same file.

Starts its own daemon, and prints one JSON line for each workload. `of_copy` is throughput as a share
of `copy_file`, which like an upload ends with an fsync. `added_mib` is the daemon's peak memory during
the workload, less what it held before. Every answer is checked. Needs Linux.
"""

import argparse
import hashlib
import http.client
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tests.support.daemon import ADMIN_KEY, Daemon

MIB = 1 << 20
SMALL = "x" * 1024


class Bench:
    def __init__(self, daemon: Daemon, source: Path) -> None:
        self.source, self.size = source, source.stat().st_size
        self.origin, self.proc = daemon.url, Path(f"/proc/{daemon.process.pid}")
        self.connection = http.client.HTTPConnection("127.0.0.1", daemon.port, blocksize=MIB)
        with source.open("rb") as file:
            self.sha256 = hashlib.file_digest(file, "sha256").hexdigest()

    def send(self, method: str, url: str, body: Any, headers: dict[str, str]) -> http.client.HTTPResponse:
        self.connection.request(method, url.removeprefix(self.origin), body, headers)
        response = self.connection.getresponse()
        assert response.status == 200, response.read()
        return response

    def call(self, path: str, /, **arguments: object) -> Any:
        headers = {"Authorization": f"Bearer {ADMIN_KEY}", "Accept": "application/json"}
        return json.load(self.send("POST", f"/{path}", json.dumps(arguments).encode(), headers))

    def put(self, body: Any, size: int, **declared: object) -> None:
        grant = self.call("system/store/create_upload", contentType="a/b", size=size, **declared)
        stored = json.load(self.send("PUT", grant["url"], body, grant["headers"] | {"Content-Length": size}))
        assert stored["size"] == size
        self.uri = stored["uri"]

    def get(self) -> http.client.HTTPResponse:
        return self.send("GET", self.call("system/store/read", uri=self.uri)["$ref"], None, {})

    def copy_file(self) -> None:
        with self.source.open("rb") as source, tempfile.TemporaryFile(dir=self.source.parent) as copy:
            shutil.copyfileobj(source, copy, MIB)
            copy.flush()
            os.fsync(copy.fileno())

    def upload(self, **declared: object) -> None:
        with self.source.open("rb") as file:
            self.put(file, self.size, **declared)

    def upload_with_checksum(self) -> None:
        self.upload(checksum={"algorithm": "sha256", "value": self.sha256})

    def download(self) -> None:
        response = self.get()
        with self.source.open("rb") as file:
            while expected := file.read(MIB):
                assert response.read(MIB) == expected

    def upload_small(self) -> None:
        self.put(SMALL.encode(), len(SMALL))

    def download_small(self) -> None:
        assert self.get().read().decode() == SMALL

    def context_write(self) -> None:
        entry = {"content": SMALL, "contentType": "text/plain"}
        assert self.call("docs/write", path="a", entry=entry)["size"] == len(SMALL)

    def context_get(self) -> None:
        assert self.call("docs/get", path="a")["content"] == SMALL

    def measure(self, work: Callable[[], None], times: int) -> tuple[float, float, float]:
        """Seconds and the daemon's CPU seconds for each run, and the MiB that it added."""
        (self.proc / "clear_refs").write_text("5")  # Resets the peak.
        held, cpu, start = self.memory_mib("VmRSS"), self.cpu_seconds(), time.perf_counter()
        for _ in range(times):
            work()
        seconds = time.perf_counter() - start
        return seconds / times, (self.cpu_seconds() - cpu) / times, self.memory_mib("VmHWM") - held

    def memory_mib(self, field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", (self.proc / "status").read_text())[0]) / 1024

    def cpu_seconds(self) -> float:
        fields = (self.proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def report(workload: Callable[[], None], **figures: float) -> None:
    rounded = {name: round(value, 2) for name, value in figures.items()}
    print(json.dumps({"workload": workload.__name__, **rounded}), flush=True)


def run(bench: Bench, mib: int, operations: int) -> None:
    bench.call(
        "docs/~register",
        path="docs",
        kind="context",
        description="Docs",
        config={"kind": "context", "provider": "storage"},
    )
    for small in (bench.upload_small, bench.download_small, bench.context_write, bench.context_get):
        small()
        seconds, cpu, _ = bench.measure(small, operations)
        report(small, per_second=1 / seconds, cpu_us_per_op=cpu * 1e6)
    copying, _, _ = bench.measure(bench.copy_file, 1)
    report(bench.copy_file, mib_per_second=mib / copying)
    for large in (bench.upload, bench.upload_with_checksum, bench.download):
        seconds, cpu, added = bench.measure(large, 1)
        report(
            large,
            mib_per_second=mib / seconds,
            of_copy=copying / seconds,
            cpu_us_per_mib=cpu * 1e6 / mib,
            added_mib=added,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.store_load", description=__doc__)
    parser.add_argument("--mib", type=int, default=256, choices=range(1, 257), metavar="1..256")
    parser.add_argument("--operations", type=int, default=300, help="of each workload on 1 KiB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Daemon(Path(directory)) as daemon:
        source = Path(directory, "source")
        with source.open("wb") as file:
            file.writelines(os.urandom(MIB) for _ in range(options.mib))
            os.fsync(file.fileno())
        run(Bench(daemon, source), options.mib, options.operations)


if __name__ == "__main__":
    main()
