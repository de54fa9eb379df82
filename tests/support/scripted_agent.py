"""An ACP agent that misbehaves on request. It runs as a script; `settings` is its provider table.

The last directive in a prompt decides the turn. With none, the answer is "ok".

    SAY <text>              answer with <text>
    STREAM <n> <delay_ms>   answer "w0 w1 ... " in <n> chunks, until cancelled
    RECALL                  answer with a JSON list of the session's earlier prompts
    INSPECT                 answer with JSON: its pid, its environment and the prompt's blocks
    ASK <command>           ask to run <command>; answer "allow", "deny" or "cancelled"
    EDIT <path>             the same for a change to <path>
    RUN <command>           run <command> in a shell, unasked; answer with all that it prints
    SEND <json>             send that session update
    TOOLS <n>               report <n> finished tool calls
    STOP <reason>           end with that stop reason
    WAIT <file>             say "waiting", then "done" once <file> exists
    HUGE <mib>              answer with one line of that size
    FLOOD                   write bytes without end, and no newline
    NOISE                   write a line that is not JSON between two chunks
    SURROGATE               answer with half a surrogate pair
    SPAWN                   leave an orphan that ignores SIGTERM; answer with its pid
    HANG                    say its pid, then go silent and ignore a cancel
    TRAIL                   end the turn, and send "tail" 100 ms later
    DIE                     say "dying" and exit with status 3

Sessions are files in its directory, beside `received.jsonl`, which holds every frame it was sent.
The MCP servers that a session was last handed are in `servers-of-<session>`.
While a file named `logged-out` is there, it refuses new sessions.
"""

import argparse
import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import threading
import uuid
from pathlib import Path

DIRECTIVE = re.compile(
    r"\b(SAY|STREAM|RECALL|INSPECT|ASK|EDIT|RUN|SEND|STOP|WAIT|HUGE|FLOOD|NOISE|SURROGATE|SPAWN|HANG|TRAIL"
    r"|DIE|TOOLS)(?: +(.*))?$",
    re.MULTILINE,
)
USAGE = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
OPTIONS = [
    {"optionId": "always", "kind": "allow_always", "name": "Always"},
    {"optionId": "allow", "kind": "allow_once", "name": "Allow"},
    {"optionId": "deny", "kind": "reject_once", "name": "Deny"},
]


def settings(directory, *options, **others):
    directory.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-I", "-S", __file__, str(directory), *options]
    return {"protocol": "acp", "command": command, **others}


def received(directory):
    """The frames that the agents in this directory were sent."""
    return [json.loads(line) for line in (directory / "received.jsonl").read_text().split("\n")[:-1]]


class Refusal(Exception):
    """Its arguments are the code and the message of an error response."""


class Agent:
    def __init__(self, options):
        self.options = options
        self.open_sessions = set()
        self.cancels = {}
        self.answers = []
        self.lock = threading.RLock()

    def write(self, line):
        with self.lock:
            sys.stdout.write(line)
            sys.stdout.flush()

    def send(self, **frame):
        self.write(json.dumps({"jsonrpc": "2.0", **frame}) + "\n")

    def update(self, session, update):
        self.send(method="session/update", params={"sessionId": session, "update": update})

    def say(self, session, text):
        chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        self.update(session, chunk)

    def ask(self, session, tool_call):
        with self.lock:
            self.answers.append(answer := queue.Queue())
            params = {"sessionId": session, "toolCall": {"toolCallId": "t", **tool_call}, "options": OPTIONS}
            self.send(id=len(self.answers) - 1, method="session/request_permission", params=params)
        return answer.get().get("optionId", "cancelled")

    def serve(self):
        self.write("Loaded settings.\n")
        with (self.options.directory / "received.jsonl").open("ab", buffering=0) as log:
            for line in sys.stdin.buffer:
                log.write(line)
                self.handle(json.loads(line))

    def handle(self, frame):
        method, params = frame.get("method"), frame.get("params")
        if method is None:
            self.answers[frame["id"]].put(frame["result"]["outcome"])
        elif method == "session/cancel":
            self.cancels[params["sessionId"]].set()
        elif method == "session/prompt" and params["sessionId"] in self.open_sessions:
            threading.Thread(target=Turn(self, frame["id"], params).take, daemon=True).start()
        else:
            try:
                self.send(id=frame["id"], result=self.answer(method, params))
            except Refusal as refusal:
                self.send(id=frame["id"], error=dict(zip(("code", "message"), refusal.args, strict=True)))

    def answer(self, method, params):
        if method == "initialize":
            info = {"name": self.options.name, "version": "1"}
            can = {"loadSession": not self.options.forgetful, "mcpCapabilities": {"http": self.options.mcp}}
            return {"protocolVersion": self.options.protocol, "agentInfo": info, "agentCapabilities": can}
        if method == "session/new":
            if (self.options.directory / "logged-out").exists():
                raise Refusal(-32000, "Authentication required")
            self.open_sessions.add(session := f"session-{uuid.uuid4()}")
            (self.options.directory / session).touch()
            self.keep_servers(session, params)
            return {"sessionId": session}
        if method == "session/load":
            self.keep_servers(params["sessionId"], params)
            return self.load(params["sessionId"])
        raise Refusal(-32601, "Method not found")

    def keep_servers(self, session, params):
        (self.options.directory / f"servers-of-{session}").write_text(json.dumps(params["mcpServers"]))

    def load(self, session):
        if not (self.options.directory / session).exists():
            raise Refusal(-32002, "No such session")
        self.open_sessions.add(session)
        self.say(session, "replayed")
        return {"modes": {"currentModeId": "default", "availableModes": []}}


class Turn:
    """Each directive is a method, which returns the stop reason if that is not `end_turn`."""

    def __init__(self, agent, request, params):
        self.agent, self.request = agent, request
        self.session, self.blocks = params["sessionId"], params["prompt"]
        self.cancelled = agent.cancels[self.session] = threading.Event()
        self.history = agent.options.directory / self.session

    def take(self):
        prompt = self.blocks[0]["text"]
        with self.history.open("a") as history:
            history.write(json.dumps(prompt) + "\n")
        word, rest = [("SAY", "ok"), *DIRECTIVE.findall(prompt)][-1]
        reason = getattr(self, word.lower())(rest.strip()) or "end_turn"
        result = {"stopReason": "cancelled" if self.cancelled.is_set() else reason, "usage": USAGE}
        self.agent.send(id=self.request, result=result)

    def say(self, text):
        self.agent.say(self.session, text)

    def stream(self, rest):
        count, delay_ms = map(int, rest.split())
        for number in range(count):
            if self.cancelled.wait(delay_ms / 1000):
                break
            self.say(f"w{number} ")

    def recall(self, rest):
        self.say(json.dumps([json.loads(line) for line in self.history.read_text().splitlines()[:-1]]))

    def inspect(self, rest):
        self.say(json.dumps({"pid": os.getpid(), "environment": dict(os.environ), "blocks": self.blocks}))

    def ask(self, command):
        call = {"title": "Run a command", "kind": "execute", "rawInput": {"command": command}}
        self.say(self.agent.ask(self.session, call))

    def edit(self, path):
        change = {"type": "diff", "path": path, "oldText": "old\n", "newText": "new\n"}
        self.say(self.agent.ask(self.session, {"title": "Edit a file", "kind": "edit", "content": [change]}))

    def run(self, command):
        self.say(subprocess.getoutput(command, errors="replace"))

    def send(self, update):
        self.agent.update(self.session, json.loads(update))

    def tools(self, count):
        for number in range(int(count)):
            call = {"toolCallId": f"t{number}", "title": f"Tool {number}", "status": "completed"}
            self.agent.update(self.session, {"sessionUpdate": "tool_call", **call})

    def stop(self, reason):
        self.say("so far")
        return reason

    def wait(self, path):
        self.say("waiting")
        while not os.path.exists(path):
            if self.cancelled.wait(0.02):
                return
        self.say(" done")

    def huge(self, mib):
        self.say("x" * (int(mib) << 20))

    def flood(self, rest):
        with contextlib.suppress(OSError):
            while True:
                self.agent.write("x" * (1 << 20))

    def noise(self, rest):
        self.say("one ")
        self.agent.write("Loaded settings.\n")
        self.say("two")

    def surrogate(self, rest):
        self.say("ok \ud83d")

    def spawn(self, rest):
        script = "trap '' TERM; setsid sleep 600 >/dev/null 2>&1 </dev/null & echo $!"
        self.say(subprocess.check_output(["sh", "-c", script], text=True).strip())

    def hang(self, rest):
        self.say(str(os.getpid()))
        threading.Event().wait()

    def trail(self, rest):
        self.say("head ")
        threading.Timer(0.1, self.say, ["tail"]).start()

    def die(self, rest):
        self.say("dying")
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--name", default="scripted", help="what it calls itself in `initialize`")
    parser.add_argument("--protocol", type=int, default=1)
    parser.add_argument("--forgetful", action="store_true", help="it cannot load a session")
    parser.add_argument("--mcp", action="store_true", help="it declares MCP over HTTP")
    Agent(parser.parse_args()).serve()
