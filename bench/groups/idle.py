"""The memory that idle connections take."""

from collections.abc import AsyncIterator

from bench import idle_load
from bench.harness import Row, Run, json_lines, limited

WORKLOADS = list(idle_load.WORKLOADS)
LIMIT_KIB = 30


async def measure(run: Run) -> AsyncIterator[Row]:
    for line in json_lines("idle_load", *sorted(set(run.sizes(*idle_load.COUNTS)))):
        yield limited(
            line["workload"], f"{line['connections']:,} open", line["kib_each"], "KiB each", LIMIT_KIB
        )
