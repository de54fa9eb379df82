"""The scripted agent calls no tools. A test calls them in its place, with the server that it was handed."""

import json
import uuid
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import App
from tests.support.daemon import Daemon
from tests.support.htbp import Client, allow, http_tool
from tests.support.leaks import Leaks

TOOLS = [http_tool("echo"), http_tool("wipe", "/wipe", effect="destructive")]


class Bench:
    """A daemon whose agent `lead` may delegate and whose agent `plain` may not."""

    def __init__(self, directory, *, lead=None, **settings):
        self.agent_dir = directory / "agent"
        agent = scripted_agent.settings(self.agent_dir, "--name", "gemini")
        providers = {"lead": agent | {"delegate": True} | (lead or {}), "plain": agent}
        self.daemon = Daemon(directory, providers=providers, **settings)
        self.admin = Client(self.daemon)

    def mount(self, path, upstream):
        self.admin.mount(path, "http", endpoint=upstream.url, tools=TOOLS)

    def user(self, *scopes, owner=None):
        return self.admin.mint(allow("agents/**"), *scopes, owner=owner or f"user:{uuid.uuid4()}")

    def thread(self, user, provider="plain", session_id=None):
        return App(self.daemon, key=user.key).thread(provider, session_id)

    def hold(self):
        """A prompt that keeps a turn running, and the file that ends it."""
        gate = self.agent_dir / f"gate-{uuid.uuid4()}"
        return f"WAIT {gate}", gate

    def begin(self, thread, **params):
        """A running turn, with `agent`: a client that has the key of its agent, if it got one."""
        prompt, gate = self.hold()
        exchange = thread.send(prompt, **params)
        exchange.until("delta")

        def finish():
            gate.touch()
            return exchange.result

        return SimpleNamespace(exchange=exchange, agent=self.agent_given(prompt), gate=gate, finish=finish)

    def agent_given(self, prompt):
        def sessions():
            return [path.name for path in self.agent_dir.glob("session-*") if prompt in path.read_text()]

        [session] = eventually(sessions, 60)
        listed = json.loads((self.agent_dir / f"servers-of-{session}").read_text())
        return client_of(listed[0]) if listed else None


def client_of(server):
    door = Daemon.__new__(Daemon)
    door.port, door.leaks = urlsplit(server["url"]).port, Leaks()
    return Client(door, server["headers"][0]["value"].removeprefix("Bearer "))


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("toolbox"), agent_tools={"max_depth": 2})
    with bench.daemon:
        yield bench


@pytest.fixture
def node(bench, upstream, root):
    bench.mount(root, upstream)
    return root
