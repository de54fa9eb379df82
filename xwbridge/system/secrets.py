"""`system/secret`."""

from typing import Annotated

from msgspec import Meta

from xwbridge.access.secrets import Secrets, is_internal
from xwbridge.tree.commands import OK, Call, command
from xwbridge.tree.errors import invalid, not_found
from xwbridge.tree.node import Handler
from xwbridge.tree.paging import Paged, Pager
from xwbridge.wire.shapes import Strict


class SecretName(Strict, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=256)]

    def __post_init__(self) -> None:
        if is_internal(self.name) or not self.name.isprintable():
            raise invalid("A secret's name may not have `:` or a control character")


class NewSecret(SecretName, frozen=True):
    value: Annotated[str, Meta(min_length=1, max_length=65536)]


class SecretCommands(Handler):
    """Credentials that nodes send to their upstreams, and that nobody can read back"""

    def __init__(self, secrets: Secrets, pager: Pager) -> None:
        self._secrets, self._pager = secrets, pager

    @command("admin", effect="write")
    async def set_(self, arguments: NewSecret, call: Call) -> object:
        """Store a secret, encrypted. A node names it in `authRef`, and uses a new value at once."""
        await self._secrets.set(arguments.name, arguments.value)
        return OK

    @command("admin", effect="read", returns="A page of {name, updatedAt}")
    async def list_(self, arguments: Paged, call: Call) -> object:
        """List the secrets' names."""
        entries = ({"name": name, "updatedAt": at} for name, at in self._secrets.updated().items())
        return self._pager.page("secrets", arguments.opts, entries, lambda entry: entry["name"])

    @command("admin", effect="destructive")
    async def delete(self, arguments: SecretName, call: Call) -> object:
        """Remove a secret. Nodes that name it stop working until it is set again."""
        if arguments.name not in self._secrets.updated():
            raise not_found("No secret has this name")
        await self._secrets.delete(arguments.name)
        return OK
