"""Devices for tests: one that a test drives frame by frame, and the real `xwbridge device`."""

import json
import os
import signal
import subprocess
import sys

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support import eventually
from tests.support.daemon import to_toml
from tests.support.htbp import allow, ok

XWBRIDGE = [sys.executable, "-m", "xwbridge.cli"]


def device_key(admin, id):
    return admin.mint(allow(f"device/{id}/**", "register"), owner=f"device:{id}")


def tools(path, *cmds):
    """A node for a hello. A command is a name, or a name and its delivery."""
    specs = [dict(zip(("name", "delivery"), cmd.split(), strict=False)) for cmd in cmds]
    return {"path": path, "kind": "tool", "description": "Tools", "cmds": specs}


def presence(client, id):
    return ok(client.get(f"device/{id}/~tree"))["presence"]["state"]


def enqueue(client, path, policy="mailbox", /, **arguments):
    reply = client.post(path, {"~delivery": policy, **arguments})
    assert (reply.status, reply.headers["x-tb-delivery"]) == (202, "mailbox"), reply.text
    return reply.json


def manage(client, verb, operation):
    """The `Reply` to `get` or `cancel`."""
    return client.post(f"~device/operations/{verb}", {k: operation[k] for k in ("deviceId", "operationId")})


def ended(client, operation):
    return eventually(lambda: "terminalAt" in (now := ok(manage(client, "get", operation))) and now, 60)


class ScriptedDevice:
    def __init__(self, client, id):
        self.client, self.id = client, id
        url = f"ws://127.0.0.1:{client.daemon.port}/system/device/ws?deviceId={id}"
        headers = {"Authorization": f"Bearer {client.key}"}
        options = {"proxy": None, "max_size": None, "create_connection": client.daemon.leaks.socket_class()}
        self.socket = connect(url, additional_headers=headers, **options).__enter__()

    def send(self, type, **fields):
        self.socket.send(json.dumps({"type": type, **fields}))

    def receive(self):
        return json.loads(self.socket.recv(30))

    def hello(self, *nodes, mount=None, **expose):
        """The gateway's answer."""
        place = {"mountPath": mount} if mount else {}
        self.send("hello", deviceId=self.id, expose={"nodes": nodes, **expose}, **place)
        return self.receive()

    def answer(self, value=None):
        """Answers the next call, and gives it."""
        call = self.receive()
        self.send("result", id=call["id"], ok=True, value=value)
        return call

    def close_code(self):
        try:
            raise AssertionError(self.receive())
        except ConnectionClosed as closed:
            return closed.rcvd.code

    def mailbox(self, verb, lease=None, **fields):
        lease = {name: lease[name] for name in ("operationId", "leaseId")} if lease else {}
        return self.client.post(f"~device/mailbox/{verb}", {"deviceId": self.id, **lease, **fields})

    def claim(self):
        return ok(self.mailbox("claim")).get("operation")


class RealDevice:
    """It keeps its journal when started again."""

    def __init__(self, admin, directory, id, *options, **settings):
        self.admin, self.directory, self.id, self.process = admin, directory, id, None
        self.client = device_key(admin, id)
        directory.mkdir(exist_ok=True)
        config = directory / "device.toml"
        config.write_text(to_toml({"url": admin.daemon.url, "id": id, "poll_seconds": 0.1, **settings}))
        self.command = [*XWBRIDGE, "device", "--config", config, *options]
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "XWBRIDGE_DEVICE_KEY": self.client.key,
        }
        (directory / "log").touch()

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def launch(self):
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(self.command, env=self.env, cwd="/", stdout=log, stderr=log)

    def start(self):
        earlier = len(self.log)
        self.launch()

        def mounted():
            assert self.process.poll() is None, self.log
            return "Mounted at" in self.log[earlier:]

        eventually(mounted, 90)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        try:
            return self.process.wait(45)
        finally:
            self.process.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()
        for unwanted in ("Traceback", "Unhandled", self.client.key):
            assert unwanted not in self.log, self.log
