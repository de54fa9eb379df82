"""A context that a plugin serves."""

from collections.abc import Callable, Sequence

from xwbridge.nodes.context.forwarded import ForwardedContext
from xwbridge.nodes.context.shapes import Config
from xwbridge.nodes.plugin.binding import Binding
from xwbridge.nodes.plugin.contract import OPTIONAL_VERBS
from xwbridge.nodes.plugin.registry import Plugins
from xwbridge.tree.commands import Call, Command
from xwbridge.tree.errors import HtbpError
from xwbridge.tree.node import Node


class PluginContext(ForwardedContext):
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
