"""Keys whose holder is a model at work for someone, so that each of its calls is looked at first."""

from collections.abc import Awaitable, Callable

from attrs import evolve, field, frozen

from xwbridge.access.keys import Key
from xwbridge.tree import paths
from xwbridge.tree.commands import Arguments, Call, Command


@frozen(eq=False)
class OverseenKey(Key):
    #: Takes the command's full path. Raises `HtbpError` to stop the call.
    clear: Callable[[str, Command, Arguments], Awaitable[None]] = field(kw_only=True)

    def is_kept_from(self, remotes_path: str) -> bool:
        """One that may hand no task to our agents may hand none to a remote's."""
        return paths.is_within(remotes_path, "agents") and self.scopes.deny("call", "agents")

    def oversee(self, path: str, command: Command, find: Callable[[], Awaitable[Command]]) -> Command:
        """`find` gives the command afresh, as its node may be removed or changed while a call is held."""

        async def run(arguments: Arguments, call: Call) -> object:
            await self.clear(path, command, arguments)
            current = await find() if command.needs_confirming else command
            return await current.run(arguments, call)

        return evolve(command, run=run)
