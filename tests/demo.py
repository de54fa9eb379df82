"""`make demo`: real Hermes takes one turn through the daemon, on a scripted model."""

import tempfile
import threading
from pathlib import Path

from tests.support.app import App
from tests.support.daemon import Daemon
from tests.support.real_agents import HERMES
from tests.support.scripted_model import Reply, Script, Server

REQUEST = "Write a haiku about a bridge into haiku.md."
HAIKU = "One span, many roads\nthe answer crosses in words\na file stays behind\n"
ANSWER = "I wrote the haiku to haiku.md. It has five, seven and five syllables, and one bridge."


class Poet(Script):
    """Writes the file with the agent's own tool, and then says so, word by word."""

    def reply(self, prompt):
        if prompt.turns[-1].results:
            return Reply([f"{word} " for word in ANSWER.split()], delay=0.1)
        write = next(tool for tool in prompt.tools if tool.name == "write_file")
        return Reply(tool=write, arguments={"path": "haiku.md", "content": HAIKU})


def show_turn(thread):
    print(f"\nYou:    {REQUEST}", flush=True)
    turn = thread.send(REQUEST)
    print(f"Tool:   {turn.until('tool_call')['title']}\nHermes: ", end="", flush=True)
    said = ""
    while said.strip() != ANSWER:
        said += (delta := turn.until("delta")["delta"])
        print(delta, end="", flush=True)
    (file,) = turn.result["artifacts"]
    print(f"\nFile:   {file['relativePath']} ({file['sizeBytes']} bytes)\n")
    for line in file["content"].splitlines():
        print(f"        {line}")


def main():
    with tempfile.TemporaryDirectory() as scratch, Server(0) as model:
        model.script = Poet()
        threading.Thread(target=model.serve_forever, daemon=True).start()
        hermes = HERMES.settings(scratch, f"http://127.0.0.1:{model.server_port}")
        print("Starting xwbridge, with real Hermes on a scripted model.", flush=True)
        with Daemon(Path(scratch), providers={"hermes": hermes}) as daemon:
            App(daemon).wait_until_ready("hermes", 120)
            show_turn(App(daemon).thread("hermes"))
        model.shutdown()
    print("\nThat ran in a temporary folder. To use your own agents: make run")


if __name__ == "__main__":
    main()
