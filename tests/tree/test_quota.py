import pytest

from tests.support.tree import ADMIN, key_with
from xwbridge.access.scopes import Scope
from xwbridge.nodes.directory import DIRECTORY
from xwbridge.tree import quota
from xwbridge.tree.errors import HtbpError
from xwbridge.tree.node import NodeInput, Virtualize
from xwbridge.tree.registrar import Registrar
from xwbridge.tree.registry import Registry

WRITER = key_with(Scope("**", ("register",)))


@pytest.mark.parametrize(("limit", "value"), [("MAX_NODES_OF_KEY", 2), ("MAX_BYTES_OF_KEY", 3000)])
def test_a_key_without_admin_has_a_quota_that_outlasts_a_restart(parts, monkeypatch, limit, value):
    def start():
        return Registrar(parts.clock, Registry(parts.clock, parts.database, [DIRECTORY]))

    def write(key, path):
        parts.finish(registrar.write(key, NodeInput(path, "directory", "A node")))

    monkeypatch.setattr(quota, limit, value)
    registrar = start()
    for path in "abab":
        write(WRITER, path)
    registrar = start()
    with pytest.raises(HtbpError, match="may register at most"):
        write(WRITER, "c")
    write(ADMIN, "d")
    parts.finish(registrar.delete(WRITER, "a"))
    write(WRITER, "c")


def test_a_huge_node_is_refused_whoever_writes_it(parts):
    node = NodeInput("a", "scripted", "A node", virtualize=Virtualize(prefix="x" * quota.MAX_NODE_BYTES))
    with pytest.raises(HtbpError, match="over a node's limit of 4 MiB"):
        parts.finish(parts.registrar.write(ADMIN, node))
