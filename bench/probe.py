"""Asks a daemon for `/livez` every few milliseconds, to see how long its reactor keeps a request waiting.

It is a process of its own, so that a busy driver does not delay it.
"""

import asyncio
import contextlib
import http.client
import select
import sys
import time
from collections.abc import AsyncIterator
from subprocess import PIPE

PAUSE_SECONDS = 0.005


@contextlib.asynccontextmanager
async def probing(port: int) -> AsyncIterator[list[float]]:
    """Afterwards the list holds each wait, in milliseconds."""
    command, waits = (sys.executable, "-I", "-S", __file__, str(port)), []
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    await process.stdout.readline()
    try:
        yield waits
    finally:
        process.stdin.close()
        waits += map(float, (await process.stdout.read()).split())
        assert await process.wait() == 0


def main(port: int) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def wait_ms() -> float:
        started = time.perf_counter()
        connection.request("GET", "/livez")
        with connection.getresponse() as response:
            assert response.status == 200, response.status
            response.read()
        return (time.perf_counter() - started) * 1000

    print(wait_ms(), flush=True)
    waits = [wait_ms()]
    while not select.select([sys.stdin], [], [], PAUSE_SECONDS)[0]:
        waits.append(wait_ms())
    print(*waits)


if __name__ == "__main__":
    main(int(sys.argv[1]))
