"""The tool tree in this process, for tests that need a `Clock` or a handler of their own."""

import pytest
from twisted.internet.defer import maybeDeferred
from twisted.internet.task import Clock

from xwbridge.access.keys import Key
from xwbridge.access.scopes import ACTIONS, Scope, Scopes
from xwbridge.access.vault import Vault
from xwbridge.storage.database import Database
from xwbridge.tree.commands import Command
from xwbridge.tree.drain import InFlight
from xwbridge.tree.feedback import Feedback
from xwbridge.tree.node import Handler, Kind, NodeInput
from xwbridge.tree.paging import Pager
from xwbridge.tree.registrar import Registrar
from xwbridge.tree.registry import Registry
from xwbridge.tree.search import Search
from xwbridge.tree.tree import Tree
from xwbridge.wire.shapes import Strict


def key_with(*scopes):
    return Key("id", "owner", Scopes(scopes))


ADMIN = key_with(Scope("**", ACTIONS))


def tool(name, description="", **fields):
    async def run(arguments, call):
        return name

    return Command(name=name, run=run, description=description, **fields)


class Tools(Handler):
    holds_tools = True

    def __init__(self, tools):
        self._tools = tools

    def commands(self):
        return self._tools


class InlineDatabase(Database):
    """The real one, less its threads, so that every Deferred has fired when the call returns."""

    def write(self, transaction, *args):
        return maybeDeferred(self.at_start, transaction, *args)


class Parts:
    def __init__(self, clock, directory):
        self.clock, self._handlers = clock, {}
        self.database = InlineDatabase(clock, directory)
        kind = Kind("scripted", Strict, lambda node, config: self._handlers[node.path])
        self.registry = Registry(clock, self.database, [kind])
        self.tree, self.registrar = Tree(self.registry, InFlight()), Registrar(clock, self.registry)
        self.feedback = Feedback(clock, self.database, self.registry)
        pager = Pager(Vault(clock, self.database, directory))
        self.search = Search(clock, self.tree, self.registry, self.feedback, pager)
        self.registry.startService()

    def mount(self, path, handler):
        self._handlers[path] = handler
        return self.finish(self.registrar.write(ADMIN, NodeInput(path, "scripted", "A node")))

    def begin(self, work):
        """A list that holds the result or the `Failure` once there is one."""
        outcome = []
        maybeDeferred(lambda: work).addBoth(outcome.append)
        self.clock.advance(0)
        return outcome

    def finish(self, work):
        """The result of work that needs no time to pass."""
        [outcome] = self.begin(work)
        if hasattr(outcome, "raiseException"):
            outcome.raiseException()
        return outcome


@pytest.fixture
def parts(tmp_path):
    parts = Parts(Clock(), tmp_path)
    yield parts
    parts.database.close()
