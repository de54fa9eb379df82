"""What idle connections cost the daemon in memory, and what they cost the clients that are not idle.

Usage: python -m bench.idle_load [CONNECTIONS...]
"""

import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack

from websockets.frames import Frame, Opcode

from bench.harness import CPU, Row, Run, cpu_us, limited
from bench.relay_load import envelope
from tests.support import memory_mib
from tests.support.daemon import APP_KEY, Daemon

SOCKET_KIB = 30
PROBES = 2_000
CALL = envelope("acp.capabilities", {}).encode()
HEAD = f"HTTP/1.1\r\nHost: bridge\r\nAuthorization: Bearer {APP_KEY}\r\n".encode()
UPGRADE = (
    b"GET /acp %bConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n" % HEAD
)
POST = b"POST /acp/rpc %bContent-Length: %d\r\n\r\n%b" % (HEAD, len(CALL), CALL)
#: What a connection sends, each after the answer to the one before, until it falls silent.
_OPENINGS = {
    "idle_websockets": [UPGRADE, Frame(Opcode.TEXT, CALL).serialize(mask=True)],
    "idle_http": [POST],
}
WORKLOADS = list(_OPENINGS)


def open_idle(daemon: Daemon, requests: list[bytes]) -> socket.socket:
    client = socket.create_connection(("127.0.0.1", daemon.port), 60)
    for request in requests:
        client.sendall(request)
        answer = client.recv(1 << 16)
    assert b"providerCatalog" in answer, answer
    return client


async def calls(daemon: Daemon) -> int:
    with open_idle(daemon, [POST]) as client:
        for _ in range(PROBES):
            client.sendall(POST)
            assert b"providerCatalog" in client.recv(1 << 16)
    return PROBES


async def measure(run: Run) -> AsyncIterator[Row]:
    for name in run.wanted:
        for count in sorted(set(run.sizes(1000, 10_000))):
            with Daemon(run.directory / f"{name}{count}") as daemon, ExitStack() as clients:
                pid, size = daemon.process.pid, f"{count:,} open"
                alone, held = await cpu_us([pid], calls(daemon)), memory_mib(pid)
                for _ in range(count):
                    clients.enter_context(open_idle(daemon, _OPENINGS[name]))
                yield limited(
                    name, f"{size}, each", (memory_mib(pid) - held) * 1024 / count, "KiB", SOCKET_KIB
                )
                among = await cpu_us([pid], calls(daemon))
                yield Row(name, f"{size}, a call among them", among, CPU, {"with none": alone}, 2)
