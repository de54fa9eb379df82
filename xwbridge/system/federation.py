"""`system/federation`."""

from xwbridge.config import bare_host
from xwbridge.tree.commands import OK, Call, NoArguments, command
from xwbridge.tree.errors import invalid, not_found
from xwbridge.tree.federation.policy import AddedHost, Policy
from xwbridge.tree.node import Handler
from xwbridge.wire.shapes import Strict, timestamp


class Host(Strict, frozen=True):
    host: str


class FederationCommands(Handler):
    """The hosts that `remote` nodes may name"""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    @command("admin", effect="read", returns="{items: [{host, source, removable, updatedAt?}]}")
    async def list_(self, arguments: NoArguments, call: Call) -> object:
        """List the allowed hosts. Those with source `env` come from `remoteAllowlist`."""
        items = {
            host: {"host": host, "source": "store", "removable": True, "updatedAt": added.updated_at}
            for host, added in self._policy.added.all.items()
        }
        items |= {host: {"host": host, "source": "env", "removable": False} for host in self._policy.baseline}
        return {"items": [items[host] for host in sorted(items)]}

    @command("admin", effect="write", returns="{host, updatedAt}")
    async def add(self, arguments: Host, call: Call) -> object:
        """Allow a host and its subdomains, on any port. Give no scheme, port or path."""
        added = AddedHost(self._changeable(arguments.host), timestamp(self._policy.clock.seconds()))
        await self._policy.added.put(added.host, added)
        return added

    @command("admin", effect="destructive")
    async def remove(self, arguments: Host, call: Call) -> object:
        """Stop allowing a host. Remotes that name it stay mounted, and stop working."""
        host = self._changeable(arguments.host)
        if host not in self._policy.added.all:
            raise not_found("This host is not on the allow-list")
        await self._policy.added.put(host, None)
        return OK

    def _changeable(self, given: str) -> str:
        try:
            host = bare_host(given)
        except ValueError as error:
            raise invalid(f"Bad `host`: {error}") from None
        if host in self._policy.baseline:
            raise invalid(f"`{host}` is in `remoteAllowlist`; change that through `system/config`")
        return host
