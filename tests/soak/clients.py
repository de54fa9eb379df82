"""What clients do in a soak. Each step checks its own answer, and notes what the daemon acknowledged."""

import json
import socket
import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support import eventually
from tests.support.app import STREAMING, TRANSPORTS, App
from tests.support.daemon import ADMIN_KEY
from tests.support.devices import ScriptedDevice, ended, enqueue, tools
from tests.support.htbp import allow, error_of, ok
from tests.support.mcp import call_tool, projected

TURNS_PER_SESSION = 8
#: Scripted prompts, how often each is sent, and the answer of a turn that completes.
PROMPTS = (
    ("SAY hello", 20, "hello"),
    ("STREAM 10 20", 20, "".join(f"w{number} " for number in range(10))),
    ("ASK ls", 4, "allow"),
    ("NOISE", 2, "one two"),
    ("DIE", 0.2, None),
)
TOOLS = ("http/echo", "mcp/echo", "stdio/note", "device/pi/mcp/tally/fail")


class Clients:
    """The steps of one thread. `chance` decides them all."""

    def __init__(self, world, chance, name):
        self._world, self._admin, self._chance, self._name = world, world.admin, chance, name
        self.counts = Counter()
        #: For each session, the status of each turn by its id. None if its client left before the end.
        self.turns = {}
        self.operations, self.entries = [], {}
        self._steps = {
            self.take_turn: 20,
            self.abandon_turn: 6,
            self.cancel_turn: 2,
            self.call_tool: 30,
            self.call_through_mcp: 6,
            self.call_what_drops: 3,
            self.abandon_call: 4,
            self.abandon_body: 3,
            self.browse: 8,
            self.queue_operation: 3,
            self.lose_device_in_a_call: 1 if name == "client0" else 0,
            self.write_entry: 4,
            self.upload: 2,
            self.use_a_key_once: 1,
            self.guess_a_key: 3,
        }

    def step(self):
        [step] = self._chance.choices(list(self._steps), self._steps.values())
        self.counts[step.__name__] += 1
        step(f"{self._name}-{self.counts.total()}")

    def take_turn(self, word):
        [(prompt, _, answer)] = self._chance.choices(PROMPTS, [weight for _, weight, _ in PROMPTS])
        thread = self._thread(TRANSPORTS)
        result = thread.say(prompt, full_access=True)
        assert not result["success"] or result["output"] == answer, result
        assert result.get("code") != "INTERNAL", result
        self.turns[thread.id][result["turnId"]] = result["status"]

    def abandon_turn(self, word):
        thread = self._thread(STREAMING)
        exchange = thread.send("STREAM 10 20")
        self.turns[thread.id][exchange.until("status")["turnId"]] = None
        exchange.close()

    def cancel_turn(self, word):
        thread = self._thread(STREAMING)
        exchange = thread.send("STREAM 1000 20")
        exchange.until("status")
        thread.cancel()
        self.turns[thread.id][exchange.result["turnId"]] = exchange.result["status"]

    def call_tool(self, word):
        reply = self._admin.post(self._chance.choice(TOOLS), {"text": word})
        assert word in reply.text or error_of(reply) == (503, "unavailable"), reply.text

    def call_through_mcp(self, word):
        name = projected(self._admin, "?path=http")["http/echo"]["name"]
        result = call_tool(self._admin, name, {"text": word}, "?path=http")["result"]
        assert result.get("isError") or word in json.dumps(result), result

    def call_what_drops(self, word):
        reply = self._admin.post(self._chance.choice(["http/drop", "mcp/drop"]), {"text": word})
        assert error_of(reply) == (503, "unavailable"), reply.text

    def abandon_call(self, word):
        self._send_and_vanish(self._chance.choice(["/http/slow", "/mcp/slow"]), 2, b"{}")

    def abandon_body(self, word):
        self._send_and_vanish(
            self._chance.choice(["/acp/rpc", "/http/echo", "/~mcp"]), 1 << 20, b" " * 50_000
        )

    def browse(self, word):
        ok(self._admin.get(self._chance.choice(["~help", "~tree", "http/~help"])))
        self._admin.search(f"echo {word}")

    def queue_operation(self, word):
        self.operations.append(enqueue(self._admin, "device/pi/mcp/tally/note", text=word) | {"word": word})

    def lose_device_in_a_call(self, word):
        device = ScriptedDevice(self._world.flaky_device_key, "flaky")
        assert device.hello(tools("t", "work"))["type"] == "ready"
        with ThreadPoolExecutor(1) as caller:
            reply = caller.submit(self._admin.post, "device/flaky/t/work", {})
            device.receive()
            device.socket.socket.shutdown(socket.SHUT_RDWR)
            assert error_of(reply.result()) == (503, "unavailable")

    def write_entry(self, word):
        path = f"{self._name}/{self._chance.randrange(20)}"
        self._admin.call("notes/write", path=path, entry={"content": word, "contentType": "text/plain"})
        self.entries[path] = word

    def upload(self, word):
        daemon, content = self._world.daemon, self._chance.randbytes(200_000)
        grant = self._admin.call("system/store/create_upload", contentType="image/png")
        uri = ok(daemon.http("PUT", grant["url"], content, key=None, headers=grant["headers"]))["uri"]
        link = self._admin.call("system/store/read", uri=uri)["$ref"]
        assert daemon.http("GET", link, key=None).body == content
        self._admin.call("system/store/delete", uri=uri)

    def use_a_key_once(self, word):
        client = self._admin.mint(allow("http/**"), owner=f"user:{word}")
        ok(client.get("~tree"))
        self._admin.call("system/sk/delete", id=client.key_id)

    def guess_a_key(self, word):
        assert self._world.daemon.http("GET", "/~help", key=word).status == 401

    def check_nothing_was_lost(self):
        app = App(self._world.daemon)
        for session_id, acknowledged in self.turns.items():
            session = eventually(lambda: _if_idle(app.call("session.get", sessionId=session_id)))  # noqa: B023
            stored = {turn["turnId"]: turn["status"] for turn in session["turns"]}
            assert stored == {id: status or stored.get(id) for id, status in acknowledged.items()}, session
        states = [ended(self._admin, operation)["state"] for operation in self.operations]
        runs = Counter(self._world.tally.read_text().split())
        for operation, state in zip(self.operations, states, strict=True):
            assert runs[operation["word"]] in ((1,) if state == "succeeded" else (0, 1)), (operation, state)
        for path, word in self.entries.items():
            assert self._admin.call("notes/get", path=path)["content"] == word

    def _thread(self, transports):
        latest = next(reversed(self.turns), None)
        if latest is None or len(self.turns[latest]) == TURNS_PER_SESSION:
            self.turns[latest := f"{self._name}-{len(self.turns)}"] = {}
        return App(self._world.daemon, self._chance.choice(transports)).thread("agent", latest)

    def _send_and_vanish(self, path, length, body):
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
        with socket.create_connection(("127.0.0.1", self._world.daemon.port)) as connection:
            connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + body)
            time.sleep(0.05)
            resets = self._chance.getrandbits(1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))


def _if_idle(session):
    return session["status"] == "idle" and session
