"""Every node is held in memory, so a node's size is limited, and so is what one key may register."""

from collections import Counter
from collections.abc import Iterable

from xwbridge.tree.errors import HtbpError
from xwbridge.tree.node import Node
from xwbridge.wire import json

MAX_NODE_BYTES = 4 << 20
MAX_NODES_OF_KEY, MAX_BYTES_OF_KEY = 10_000, 64 << 20
#: Each segment of a path may bring a directory with it.
BYTES_PER_SEGMENT = 1 << 10


class Quota:
    """Counts the stored nodes of each key, less those on which it had `admin`."""

    def __init__(self) -> None:
        self._nodes, self._bytes = Counter[str](), Counter[str]()

    def note(self, before: Node | None, after: Node | None) -> None:
        for node, sign in ((before, -1), (after, 1)):
            if node and not node.trusted:
                self._nodes[node.registered_by] += sign
                self._bytes[node.registered_by] += sign * _weight(node)

    def check(self, key_id: str, going: Iterable[Node], coming: Iterable[Node]) -> None:
        """Raises `rate_limited` if this exchange would leave the key with too much."""
        old, new = (
            [_weight(node) for node in nodes if node.registered_by == key_id and not node.trusted]
            for nodes in (going, coming)
        )
        if new and (
            self._nodes[key_id] + len(new) - len(old) > MAX_NODES_OF_KEY
            or self._bytes[key_id] + sum(new) - sum(old) > MAX_BYTES_OF_KEY
        ):
            limits = f"{MAX_NODES_OF_KEY} nodes, of {MAX_BYTES_OF_KEY >> 20} MiB in all"
            raise HtbpError("rate_limited", f"A key without `admin` may register at most {limits}")


def within_limit(node: Node) -> Node:
    """A copy, whose `config` no longer keeps the whole request in memory. Raises `rate_limited`."""
    if len(encoded := json.encode(node)) > MAX_NODE_BYTES:
        raise HtbpError("rate_limited", f"`{node.path}` is over a node's limit of {MAX_NODE_BYTES >> 20} MiB")
    return json.decode(encoded, Node)


def _weight(node: Node) -> int:
    return len(json.encode(node)) + BYTES_PER_SEGMENT * (node.path.count("/") + 1)
