"""Real Codex behind its WebSocket listener, where a turn outlives our connection and our process."""

import contextlib
import json
import os
import signal
import socket
import socketserver
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support import eventually, free_port, processes
from tests.support.app import App
from tests.support.daemon import Daemon
from tests.support.htbp import Client, allow, http_tool
from tests.support.real_agents import CODEX, tool

pytestmark = pytest.mark.programs

TOKEN = "listener-token-for-tests"
WORDS = "".join(f"w{number} " for number in range(40))


class Listener:
    def __init__(self, directory, model):
        self.port = free_port()
        (directory / "token").write_text(TOKEN)
        options = ["--listen", f"ws://127.0.0.1:{self.port}", "--ws-auth", "capability-token"]
        self._command = [
            *CODEX.command(directory, model.url),
            *options,
            "--ws-token-file",
            directory / "token",
        ]

    def start(self):
        self.process = subprocess.Popen(
            self._command, env={"PATH": os.environ["PATH"]}, stderr=subprocess.DEVNULL, start_new_session=True
        )

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Relay(socketserver.ThreadingTCPServer):
    """A network between the daemon and the listener, which can drop its connections."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"ws://127.0.0.1:{self.server_address[1]}"
        self.is_up = True
        self._target, self._connections = target, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def verify_request(self, request, address):
        return self.is_up

    def finish_request(self, near, address):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            self._connections += near, far
            threading.Thread(target=self._pump, args=(near, far), daemon=True).start()
            self._pump(far, near)

    def drop(self):
        while self._connections:
            with contextlib.suppress(OSError):
                self._connections.pop().shutdown(socket.SHUT_RDWR)

    @staticmethod
    def _pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def listener(tmp_path_factory, model):
    listener = Listener(tmp_path_factory.mktemp("listener"), model)
    listener.start()
    yield listener
    listener.kill()


@pytest.fixture(scope="module")
def relay(listener):
    with Relay(listener.port) as relay:
        yield relay
        relay.shutdown()


@pytest.fixture(scope="module")
def app(tmp_path_factory, relay):
    providers = {
        "codex": {"protocol": "codex", "url": relay.url, "token_env": "LISTENER_TOKEN"},
        "no-token": {"protocol": "codex", "url": relay.url},
    }
    directory = tmp_path_factory.mktemp("daemon")
    with Daemon(directory, {"LISTENER_TOKEN": TOKEN}, providers=providers, drain_seconds=0) as daemon:
        yield App(daemon)


@pytest.fixture
def thread(app):
    app.wait_until_ready("codex")
    return app.thread("codex")


def test_a_thread_that_stayed_loaded_gets_a_new_key_for_tools_after_a_crash(app, upstream):
    admin = Client(app.daemon)
    admin.mount("mail", "http", endpoint=upstream.url, tools=[http_tool("echo")])
    app.wait_until_ready("codex")
    thread = App(app.daemon, key=admin.mint(allow("agents/**"), allow("mail")).key).thread("codex")
    thread.say(tool("mail__echo"))
    app.daemon.restart(signal.SIGKILL)

    assert not thread.say(tool("mail__echo")).get("continuedFromTranscript")
    assert len(upstream.seen) == 2


def test_it_answers_and_remembers(thread):
    assert thread.say("SAY apricot")["output"] == "apricot"
    assert "apricot" in thread.say("RECALL")["output"]


def test_without_the_token_it_says_why_and_names_no_address(app, relay, thread):
    error = eventually(lambda: "401" in (error := app.thread("no-token").say("SAY hello")["error"]) and error)
    assert "token_env" in error
    assert str(relay.server_address[1]) not in json.dumps([error, app.catalogue()])


def test_a_turn_survives_a_lost_connection(thread, relay, model):
    turn = thread.send(f"{thread.id} STREAM 40 100")
    turn.until("delta")
    relay.drop()
    assert turn.result["output"] == turn.text == WORDS
    assert len(model.requests(thread.id)) == 1


def test_a_turn_that_ended_meanwhile_delivers_its_result(thread, relay, tmp_path):
    turn = thread.send(CODEX.run(f"sleep 1; touch {tmp_path}/ran"))
    turn.until("tool_call")
    relay.is_up = False
    relay.drop()
    eventually((tmp_path / "ran").exists)
    relay.is_up = True
    assert turn.result["output"].count("tool result") == 1
    assert turn.of_type("tool_call")[-1]["status"] == "completed"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_turn_survives_the_daemon(app, thread, model, how):
    thread.send(f"{thread.id} STREAM 40 100").until("delta")
    app.daemon.restart(how)
    turn = thread.request("session.attach")
    assert turn.result["output"] == turn.text == WORDS
    assert len(model.requests(thread.id)) == 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL, "connection"])
@pytest.mark.parametrize(
    "prompt", [CODEX.ask_to_run("mkdir .codex/made -p"), CODEX.write(".codex/made", "made")]
)
def test_a_pending_approval_is_asked_again(app, thread, relay, how, prompt):
    first = thread.send(prompt, canApprove=True).until("approval")
    if how == "connection":
        relay.drop()
    else:
        app.daemon.restart(how)

    def asked_again():
        return [q for q in thread.call("session.get")["approvals"] if q["approvalId"] != first["approvalId"]]

    [question] = eventually(asked_again)
    assert (question.get("command"), question.get("diff")) == (first.get("command"), first.get("diff"))
    thread.call("session.approve", approvalId=question["approvalId"], decision="allow")
    assert Path(thread.call("session.attach")["remoteWorkingDirectory"], ".codex/made").exists()


def test_a_turn_cancelled_while_out_of_reach_is_stopped_before_the_next(thread, relay, listener):
    turn = thread.send("STREAM 600 100")
    turn.until("delta")
    relay.is_up = False
    relay.drop()
    thread.cancel()
    assert turn.result["status"] == "cancelled"
    relay.is_up = True
    assert eventually(lambda: (result := thread.say("SAY next"))["success"] and result)["output"] == "next"


def test_cancel_ends_the_command_in_the_listener(thread, listener):
    turn = thread.send(CODEX.run("sleep 6$((40+2))"))
    [*_, command] = eventually(lambda: processes.running(listener.process.pid, "sleep 642"))
    thread.cancel()
    assert turn.result["status"] == "cancelled"
    eventually(lambda: not processes.is_alive(command))


def test_a_restart_of_the_listener_interrupts_the_turn_and_keeps_the_memory(thread, listener):
    thread.say("SAY apricot")
    turn = thread.send("STREAM 600 100")
    turn.until("delta")
    listener.kill()
    listener.start()
    assert turn.result["status"] == "interrupted"
    assert "apricot" in thread.say("RECALL")["output"]
