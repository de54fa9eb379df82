"""`system/status`."""

from xwbridge import __version__
from xwbridge.tree.commands import Call, NoArguments, command
from xwbridge.tree.node import Handler
from xwbridge.tree.registry import Registry


class StatusCommands(Handler):
    """The gateway's version and size"""

    def __init__(self, registry: Registry) -> None:
        self._mounts = registry.mounts

    @command("read", effect="read", returns="{healthy, version, nodeCount}")
    async def get(self, arguments: NoArguments, call: Call) -> object:
        """Report the version, and how many nodes this key may read."""
        count = sum(call.key.may("read", path) for path in self._mounts)
        return {"healthy": True, "version": __version__, "nodeCount": count}
