"""What a stored turn costs before any of the product's logic: the floor under the daemon's figures.

It uses the daemon's sockets, beat and group commits, and does only what the daemon may not leave out:
it reads each message, makes and lists a workspace, and commits before it passes anything on. It has no
keys, sessions, routing, limits, status updates or audit trail, and appends to one table with no index.

Usage: python -m bench.floor_relay PORT UPSTREAM DIRECTORY, where UPSTREAM is an adapter's port or `acp`.
"""

import os
import sqlite3
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from twisted.internet import reactor
from twisted.internet.protocol import ServerFactory

from bench.stdio_server import COMMAND
from xwbridge.storage.workers import Batcher, Workers
from xwbridge.wire import process, websocket
from xwbridge.wire.beat import beat_of
from xwbridge.wire.channel import Channel
from xwbridge.wire.internals.sockets import write_promptly
from xwbridge.wire.json import encode
from xwbridge.wire.waiting import spawn

#: A row, and a system call to make before it is committed.
Job = tuple[bytes, Callable[[], object] | None]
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
    client: Channel
    request: Frame
    upstream: Channel
    workspace: str
    text: list[str] = []
    #: How much of `text` has gone to storage.
    released: int = 0


read = msgspec.json.Decoder(Frame).decode


class Floor(ServerFactory):
    def __init__(self, directory: str, upstreams: list[Channel]) -> None:
        self._directory, self._upstreams, self._is_acp = directory, upstreams, len(upstreams) > 1
        self._acceptor = websocket.Acceptor(reactor)
        self._turns: dict[str, Turn] = {}
        self._beat = beat_of(reactor)
        self._database = sqlite3.connect(f"{directory}/floor.db", check_same_thread=False)
        self._database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (body BLOB)"
        )
        self._store = Batcher(reactor, partial(Workers(reactor, "writer", 1).run, self._commit))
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

    def _commit(self, jobs: list[Job]) -> None:
        for _, system_call in jobs:
            if system_call:
                system_call()
        with self._database:
            self._database.execute("INSERT INTO log VALUES (?)", [b"\n".join([row for row, _ in jobs])])

    def _on_request(self, client: Channel, message: bytes) -> None:
        name = (request := read(message)).params.session_id
        upstream = self._upstreams[len(self._turns) % len(self._upstreams)]
        turn = self._turns[name] = Turn(client, request, upstream, f"{self._directory}/{name}")
        self._store.add((message, partial(os.mkdir, turn.workspace)), lambda _: self._ask(name, turn))

    def _ask(self, name: str, turn: Turn) -> None:
        words = turn.request.params.task_prompt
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
            self._release(turn := self._turns.pop(frame.id))
            reply = encode({"id": turn.request.id, "result": {"success": True, "output": "".join(turn.text)}})
            self._store.add((reply, partial(os.listdir, turn.workspace)), lambda _: turn.client.send(reply))

    def _release(self, turn: Turn) -> None:
        if text := "".join(turn.text[turn.released :]):
            turn.released = len(turn.text)
            update = encode({"method": "session.update", "params": {"delta": text}})
            self._store.add((update, None), lambda _: turn.client.send(update))


async def main(port: str, upstream: str, directory: str) -> None:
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
