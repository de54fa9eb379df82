"""What idle connections cost the daemon in memory, and what they cost the clients that are not idle.

Usage: python -m bench.idle_load [CONNECTIONS...]
"""

import json
import resource
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from websockets.frames import Frame, Opcode

from bench.relay_load import cpu_seconds, envelope
from tests.support.daemon import APP_KEY, Daemon

COUNTS = 1_000, 10_000
PROBES = 2_000
CALL = envelope("acp.capabilities", {}).encode()
HEAD = f"HTTP/1.1\r\nHost: bridge\r\nAuthorization: Bearer {APP_KEY}\r\n".encode()
UPGRADE = (
    b"GET /acp %bConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n" % HEAD
)
POST = b"POST /acp/rpc %bContent-Length: %d\r\n\r\n%b" % (HEAD, len(CALL), CALL)
#: What a connection sends, each after the answer to the one before, until it falls silent.
WORKLOADS = {
    "idle_websockets": [UPGRADE, Frame(Opcode.TEXT, CALL).serialize(mask=True)],
    "idle_http": [POST],
}


def resident_kib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0])


def open_idle(daemon, requests):
    client = socket.create_connection(("127.0.0.1", daemon.port), 60)
    for request in requests:
        client.sendall(request)
        answer = client.recv(1 << 16)
    assert b"providerCatalog" in answer, answer
    return client


def cpu_per_call(daemon):
    with open_idle(daemon, [POST]) as client:
        before = cpu_seconds(daemon.process.pid)
        for _ in range(PROBES):
            client.sendall(POST)
            assert b"providerCatalog" in client.recv(1 << 16)
        return (cpu_seconds(daemon.process.pid) - before) / PROBES


def measure(daemon, requests, count):
    alone, pid = cpu_per_call(daemon), daemon.process.pid
    before = resident_kib(pid)
    with ExitStack() as clients:
        for _ in range(count):
            clients.enter_context(open_idle(daemon, requests))
        grown, cpu = resident_kib(pid) - before, cpu_seconds(pid)
        time.sleep(2)
        idle_share = (cpu_seconds(pid) - cpu) / 2
        return {
            "kib_each": round(grown / count, 1),
            "idle_cpu_percent": round(100 * idle_share, 2),
            "call_cpu_ratio": round(cpu_per_call(daemon) / alone, 2),
        }


def main():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    for name, requests in WORKLOADS.items():
        for count in map(int, sys.argv[1:] or COUNTS):
            with tempfile.TemporaryDirectory() as directory, Daemon(Path(directory)) as daemon:
                figures = measure(daemon, requests, count)
            print(json.dumps({"workload": name, "connections": count, **figures}), flush=True)


if __name__ == "__main__":
    main()
