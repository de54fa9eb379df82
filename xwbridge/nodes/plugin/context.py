"""A context that a plugin serves. Arguments are checked here as for any other context."""

from collections.abc import Callable, Sequence

from msgspec import to_builtins

from xwbridge.nodes.context.files import FilesNode
from xwbridge.nodes.context.shapes import AtPath, Config, ListEntries, SearchEntries, UpdateEntry, WriteEntry
from xwbridge.nodes.plugin.binding import Binding
from xwbridge.nodes.plugin.contract import OPTIONAL_VERBS
from xwbridge.nodes.plugin.registry import Plugins
from xwbridge.tree.commands import Call, Command, command
from xwbridge.tree.errors import HtbpError, invalid
from xwbridge.tree.node import Node


class PluginContext(FilesNode):
    def __init__(self, plugins: Plugins, node: Node, config: Config) -> None:
        super().__init__(node, config)
        self._binding = Binding(plugins, node, config, "context/v1")

    def commands(self) -> None:
        return None

    async def fetch_commands(self) -> Sequence[Command]:
        verbs = self._binding.resolve()[1].verbs
        return [offered for offered in self._permitted() if offered.name in verbs]

    async def check(self) -> None:
        self._binding.check()

    def start(self, commands_changed: Callable[[], None]) -> None:
        def changed() -> None:
            self.capabilities = self._capabilities()
            commands_changed()

        self.capabilities = self._capabilities()
        self._binding.start(changed)

    async def close(self) -> None:
        self._binding.close()

    @command("read", effect="read")
    async def list_(self, arguments: ListEntries, call: Call) -> object:
        """List one level of a folder."""
        # A plugin may count on `path`, which would be left out when it is empty.
        return await self._forward("list", {"path": arguments.path} | to_builtins(arguments), call)

    @command("read", effect="read")
    async def get(self, arguments: AtPath, call: Call) -> object:
        """Read an entry."""
        return await self._forward("get", arguments, call)

    @command("read", effect="read")
    async def search(self, arguments: SearchEntries, call: Call) -> object:
        """Find entries. ~describe says whether the mode may be `semantic`."""
        if arguments.opts.mode == "semantic" and "search:semantic" not in (self.capabilities or ()):
            raise invalid("This context has only `keyword` search")
        return await self._forward("search", arguments, call)

    @command("write", effect="write")
    async def write(self, arguments: WriteEntry, call: Call) -> object:
        """Create an entry, or replace one whole."""
        return await self._forward("write", arguments, call)

    @command("write", effect="write")
    async def update(self, arguments: UpdateEntry, call: Call) -> object:
        """Replace an entry's content, add to its metadata, or both."""
        return await self._forward("update", arguments, call)

    @command("write", effect="destructive")
    async def delete(self, arguments: AtPath, call: Call) -> None:
        """Delete one entry."""
        await self._forward("delete", arguments, call)

    async def _forward(self, verb: str, arguments: object, call: Call) -> object:
        credential = self._binding.credential(self._binding.resolve()[1])
        reads = verb in ("list", "get", "search")
        return await self._binding.call(verb, arguments, call.key, credential, reads=reads)

    def _capabilities(self) -> list[str]:
        try:
            export = self._binding.resolve()[1]
        except HtbpError:
            return []
        offered = export.verbs & {offered.name for offered in self._permitted()}
        named = dict.fromkeys((*sorted(offered & OPTIONAL_VERBS, reverse=True), *(export.capabilities or ())))
        return [capability for capability in named if capability.partition(":")[0] in offered]
