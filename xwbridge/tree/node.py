"""Nodes, and the interface that a kind of node implements: a `Kind` that opens a `Handler`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, Generic, Literal, TypeVar

from attrs import frozen
from msgspec import Meta, Raw

from xwbridge.access.keys import Key
from xwbridge.tree.commands import Call, Command, declared_commands
from xwbridge.tree.errors import invalid, not_found
from xwbridge.wire.shapes import Shape, Strict

C = TypeVar("C")

#: `registered_by` of nodes that the daemon or its configuration file declares, and of implied parents.
DECLARED = "system:boot"
AUTOMATIC = "system:auto"


class Virtualize(Strict, frozen=True):
    """Changes how a node's tools appear. Keys are the upstream's names."""

    hide: tuple[str, ...] | None = None
    rename: dict[str, str] | None = None
    prefix: str | None = None
    describe: dict[str, str] | None = None

    def spelled_as(self, names: Collection[str]) -> "Virtualize":
        """Keyed by these names. Help shows lower case, so a key that is none of them matches in any case."""
        exact = set(names)

        def respell(rules: Mapping[str, str]) -> dict[str, str]:
            loose = {key.lower(): value for key, value in rules.items() if key not in exact}
            return {name: loose[name.lower()] for name in names if name.lower() in loose} | dict(rules)

        hide = tuple(respell(dict.fromkeys(self.hide or (), "")))
        return Virtualize(hide, respell(self.rename or {}), self.prefix, respell(self.describe or {}))

    def public_name(self, name: str) -> str:
        return ((self.prefix or "") + (self.rename or {}).get(name, name)).lower()


class NodeInput(Strict, frozen=True):
    path: str
    kind: str
    description: Annotated[str, Meta(min_length=1, max_length=4000)]
    config: dict[str, Raw] | None = None
    virtualize: Virtualize | None = None


class DeviceMark(Shape, frozen=True):
    id: str
    mount_path: str


class Presence(Shape, frozen=True):
    state: Literal["online", "stale", "offline"]
    last_seen_at: str | None = None


class Node(Shape, frozen=True):
    """A node's record. Any change makes a new one, and with it a new handler."""

    path: str
    kind: str
    description: str
    registered_by: str
    created_at: str
    updated_at: str
    config: dict[str, Raw] | None = None
    virtualize: Virtualize | None = None
    #: Whether its writer had `admin` on the path, and so may reach private addresses. Clients never see it.
    trusted: bool = False
    #: Set only by a device's hello, on each node that it writes. Clients never see it.
    device: DeviceMark | None = None


class Handler:
    """The live side of one node. Making one has no side effect; the rest comes in this order:

    `check` (only when a client writes the node), `start`, use, `close`, and `retire` (only when a client
    changes or removes it). If the write is refused, `close` follows `check` at once.
    """

    #: True for an upstream's tools: they are searched, help gives an index of them, `virtualize`
    #: applies, and listing the node takes `call` as well as `read`.
    holds_tools = False
    #: What `~describe` reports. With None it answers 404.
    capabilities: Sequence[str] | None = None
    #: The node is removed this many seconds after it was created.
    lifetime: float | None = None
    #: Whether `probe` tells its health. Otherwise fetching its commands does, if they are not fixed.
    has_probe = False

    def commands(self) -> Sequence[Command] | None:
        """The commands, if they are fixed: by default the `@command` methods. Else None."""
        return declared_commands(self)

    async def fetch_commands(self) -> Sequence[Command]:
        """Ask the upstream, where `commands` gave None. Raises `HtbpError`.

        The tree caches the answer, shares one fetch among callers, and cancels one that takes too long.
        """
        raise NotImplementedError

    def unlisted(self, name: str) -> Command:
        """Called for a name that is not among the commands."""
        if self.holds_tools:
            raise not_found()
        raise invalid(f"This node has no command `{name}`; its ~help lists those it has")

    def presence(self) -> Presence | None:
        """Only a device's root has one."""
        return None

    async def check(self) -> None:
        """Raise `HtbpError` to refuse the write. The writer is authorised, so this may use the network."""

    async def probe(self) -> None:
        """Raise `HtbpError` if the upstream cannot be used now. It changes nothing there."""

    def start(self, commands_changed: Callable[[], None]) -> None:
        """The node is in the tree and the reactor is about to run, or does.

        Calling `commands_changed` makes the tree fetch the commands again before their next use.
        """

    async def authorize(self, redirect_uri: str | None, call: Call) -> object:
        """Answer `~authorize`. The caller has `read` and `register` on the node."""
        raise invalid("This node does not use OAuth")

    async def close(self) -> None:
        """Let go of connections and processes. Calls may still be in flight."""

    async def retire(self, removed: bool) -> None:
        """Drop what is stored for this version of the node, such as an OAuth grant."""


@frozen
class Kind(Generic[C]):
    """A kind of node that clients may register."""

    name: str
    #: The `Strict` shape of `config`, less its `kind`. A `ValueError` from `__post_init__` refuses it.
    config: type[C]
    #: Runs at each write and each start of the daemon. Raises `HtbpError` for a config that cannot work.
    open: Callable[[Node, C], Handler]
    #: Runs before `open` when a client writes, with its key. It may refuse, and gives the config to store.
    admit: Callable[[Node, C, Key], C] | None = None


AnyKind = Kind[Any]
