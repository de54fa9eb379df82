"""What a stored turn costs before any of the product's logic: the floor under the daemon's figures.

It uses the daemon's sockets, beat, tables and group commits, and does only what the daemon may not leave
out. It reads each message, makes and lists a workspace, and stores a turn's rows before it passes anything
on. It has no keys, routing, queues, limits, cancelling, metrics or audit trail.

Usage: python -m bench.floor_relay PORT UPSTREAM DIRECTORY, where UPSTREAM is an adapter's port or `acp`.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Connection
from twisted.internet import reactor
from twisted.internet.protocol import ServerFactory

from bench.stdio_server import COMMAND
from xwbridge.agents.journal import Write
from xwbridge.observe.memory import Collector
from xwbridge.storage import bulk
from xwbridge.storage.database import Database
from xwbridge.storage.schema.sessions import results, sessions, turns, updates
from xwbridge.storage.workers import Batcher
from xwbridge.wire import process, websocket
from xwbridge.wire.beat import beat_of
from xwbridge.wire.channel import Channel
from xwbridge.wire.internals.sockets import write_promptly
from xwbridge.wire.json import encode
from xwbridge.wire.waiting import spawn

#: Rows, and a system call to make before they are committed.
Job = tuple[list[Write], Callable[[], object] | None]
STATUS = b'{"method":"session.update","params":{"type":"status"}}'
CHILDREN = 4


class Content(msgspec.Struct, gc=False):
    text: str


class AcpUpdate(msgspec.Struct, gc=False):
    content: Content


class Fields(msgspec.Struct, rename="camel", gc=False):
    session_id: str = ""
    task_prompt: str = ""
    delta: str = ""
    update: AcpUpdate | None = None


class Frame(msgspec.Struct, gc=False):
    id: str = ""
    params: Fields | None = None
    result: Fields | None = None


class Turn(msgspec.Struct, eq=False):
    key: int
    name: str
    client: Channel
    request: Frame
    upstream: Channel
    workspace: str
    text: list[str] = []
    #: How much of `text` has gone to storage.
    released: int = 0

    def row(self, *, busy: bool) -> Write:
        return sessions, (self.key, "owner", self.name, self.name, busy, 0.0, b"{}")


read = msgspec.json.Decoder(Frame).decode


class Floor(ServerFactory):
    def __init__(self, directory: str, upstreams: list[Channel]) -> None:
        self._directory, self._upstreams, self._is_acp = directory, upstreams, len(upstreams) > 1
        self._acceptor = websocket.Acceptor(reactor)
        self._turns: dict[str, Turn] = {}
        self._beat, self._keys = beat_of(reactor), count()
        self._store = Batcher(reactor, partial(Database(reactor, Path(directory, "data")).write, _commit))
        for upstream in upstreams:
            upstream.receiver = self._on_upstream

    def buildProtocol(self, address: object) -> Any:
        def accept(socket: websocket.WebSocket) -> None:
            write_promptly(socket.transport)
            socket.transport.setTcpNoDelay(True)
            socket.receiver = partial(self._on_request, socket)

        protocol = self._acceptor.protocol(accept)
        protocol.on_lost = lambda: None
        return protocol

    def _on_request(self, client: Channel, message: bytes) -> None:
        name = (request := read(message)).params.session_id
        upstream = self._upstreams[len(self._turns) % len(self._upstreams)]
        turn = Turn(next(self._keys), name, client, request, upstream, f"{self._directory}/{name}")
        self._turns[name] = turn
        rows = [turn.row(busy=True), (turns, (turn.key, 1, None, message)), (updates, (turn.key, 0, STATUS))]
        self._store.add((rows, partial(os.mkdir, turn.workspace)), lambda _: self._ask(turn))

    def _ask(self, turn: Turn) -> None:
        turn.client.send(STATUS)
        name, words = turn.name, turn.request.params.task_prompt
        method = "session/prompt" if self._is_acp else "session.start"
        prompt = {"prompt": [{"text": words}]} if self._is_acp else {"taskPrompt": words}
        turn.upstream.send(encode({"id": name, "method": method, "params": {"sessionId": name, **prompt}}))

    def _on_upstream(self, message: bytes) -> None:
        if params := (frame := read(message)).params:
            turn = self._turns[params.session_id]
            turn.text.append(params.update.content.text if params.update else params.delta)
            if len(turn.text) == turn.released + 1:
                when = self._beat.release if turn.released else self._beat.release_at_once
                when(partial(self._release, turn))
        else:
            self._conclude(self._turns.pop(frame.id))

    def _conclude(self, turn: Turn) -> None:
        def answer(_: object) -> None:
            turn.client.send(STATUS)
            turn.client.send(reply)

        self._release(turn)
        reply = encode({"id": turn.request.id, "result": {"success": True, "output": "".join(turn.text)}})
        last = updates, (turn.key, turn.released + 1, STATUS)
        rows = [turn.row(busy=False), (results, (turn.key, 1, reply)), last]
        self._store.add((rows, partial(os.listdir, turn.workspace)), answer)

    def _release(self, turn: Turn) -> None:
        if text := "".join(turn.text[turn.released :]):
            turn.released = len(turn.text)
            update = encode({"method": "session.update", "params": {"delta": text}})
            rows = [(updates, (turn.key, turn.released, update))]
            self._store.add((rows, None), lambda _: turn.client.send(update))


def _commit(connection: Connection, jobs: list[Job]) -> None:
    tables = defaultdict(list)
    for rows, system_call in jobs:
        if system_call:
            system_call()
        for table, row in rows:
            tables[table].append(row)
    for table, rows in tables.items():
        bulk.insert(connection, table, rows, replace=("busy",) if table is sessions else False)


async def main(port: str, upstream: str, directory: str) -> None:
    Collector(reactor)  # For its settings of the allocator and the collector.
    if upstream == "acp":
        upstreams = [process.Child(reactor, streams_turns=True) for _ in range(CHILDREN)]
        for child in upstreams:
            process.launch(reactor, COMMAND, {}, Path(directory), child=child)
    else:
        upstreams = [await websocket.connect(reactor, f"ws://127.0.0.1:{upstream}/acp", streams_turns=True)]
    reactor.listenTCP(int(port), Floor(directory, upstreams), backlog=4096, interface="127.0.0.1")


if __name__ == "__main__":
    reactor.callWhenRunning(spawn, main(*sys.argv[1:]))
    reactor.run()
