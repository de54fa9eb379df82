"""A daemon with one of everything around it, and a way for each of those to die."""

import contextlib
import os
import signal
import subprocess
import sys
import time

from tests.support import ROOT, processes, scripted_agent
from tests.support.app import App
from tests.support.daemon import Daemon
from tests.support.devices import RealDevice, device_key
from tests.support.htbp import Client, http_tool
from tests.support.mcp import HERE


def tally_server(file):
    return {"command": [sys.executable, "-S", HERE / "tally_server.py", file]}


class World(contextlib.ExitStack):
    """Leaving it fails if the log of the daemon or the device holds an unhandled failure."""

    def __init__(self, directory):
        super().__init__()
        agent = scripted_agent.settings(directory / "agent", "--name", "gemini")
        self.daemon = Daemon(
            directory / "daemon",
            providers={"agent": agent},
            mcp_servers={"stdio": tally_server(os.devnull)},
            devices={"lease_seconds": 2},
        )
        self.admin = Client(self.daemon)
        self.directory = directory
        #: A line for each queued operation that the device ran.
        self.tally = directory / "tally"
        self.faults = (
            self.kill_agent,
            self.kill_stdio_server,
            self.kill_upstreams,
            self.kill_device,
            self.kill_mcp_sessions,
        )

    def start(self):
        self.enter_context(self.daemon)
        self.tally.touch()
        servers = {"tally": tally_server(self.tally)}
        device = RealDevice(self.admin, self.directory / "device", "pi", mcp_servers=servers, poll_seconds=1)
        self.device = self.enter_context(device)
        self.flaky_device_key = device_key(self.admin, "flaky")
        self.admin.mount("notes", "context", provider="storage")
        self._start_upstreams()
        self.callback(self._stop_upstreams)
        App(self.daemon).wait_until_ready("agent")

    def kill_agent(self):
        self._kill_child("scripted_agent.py")

    def kill_stdio_server(self):
        self._kill_child("tally_server.py")

    def kill_upstreams(self):
        self._stop_upstreams()
        time.sleep(1)
        self._start_upstreams()

    def kill_mcp_sessions(self):
        self.admin.post("mcp/forget")

    def kill_device(self):
        self.device.stop(signal.SIGKILL)
        self.device.start()

    def _kill_child(self, script):
        named = processes.running(self.daemon.process.pid, script)
        for pid in set(named).intersection(processes.agents_of(self.daemon)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _start_upstreams(self):
        command = [sys.executable, "-m", "tests.soak.upstreams"]
        self._upstreams = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        http, mcp = self._upstreams.stdout.readline().split()
        tools = [http_tool(name, f"/{name}") for name in ("echo", "slow", "drop")]
        self.admin.mount("http", "http", endpoint=http, tools=tools)
        self.admin.mount("mcp", "mcp", url=mcp)

    def _stop_upstreams(self):
        self._upstreams.kill()
        self._upstreams.communicate()
