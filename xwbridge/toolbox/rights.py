"""What of a caller's rights goes to their agent."""

from weakref import WeakKeyDictionary

from xwbridge.access.keys import Key
from xwbridge.access.scopes import ACTIONS, Scope, Scopes
from xwbridge.tree import paths, permissions
from xwbridge.tree.federation.remote import Remotes
from xwbridge.tree.mount import Mount

_LENT = ("read", "write", "call")
_NO_GATEWAY = Scope("gateway/**", ACTIONS, "deny")
_NO_AGENTS = Scope("agents/**", ACTIONS, "deny")


def narrowed(scopes: Scopes, *, delegates: bool) -> Scopes:
    kept = [
        Scope(scope.pattern, actions, scope.effect)
        for scope in scopes.listed
        if (actions := tuple(action for action in scope.actions if action in _LENT))
    ]
    return Scopes([*kept, _NO_GATEWAY] if delegates else [*kept, _NO_GATEWAY, _NO_AGENTS])


class Rights:
    """Remembers its answers until the tree changes, since every turn asks."""

    def __init__(self, remotes: Remotes) -> None:
        self._remotes = remotes
        self._known: dict[bool, WeakKeyDictionary[Key, Scopes | None]] = {}
        self._forget("")
        remotes.registry.watch(self._forget)

    def lent_by(self, caller: Key, *, delegates: bool) -> Scopes | None:
        """None if they would reach no tool."""
        known = self._known[delegates]
        if caller not in known:
            key = Key("", "", narrowed(caller.scopes, delegates=delegates))
            mounts = self._remotes.registry.mounts.values()
            useful = self._remotes.under(key, "") or any(_offers_tools(mount, key) for mount in mounts)
            known[caller] = key.scopes if useful else None
        return known[caller]

    def _forget(self, path: str) -> None:
        self._known = {True: WeakKeyDictionary(), False: WeakKeyDictionary()}


def _offers_tools(mount: Mount, key: Key) -> bool:
    """The builtins are no reason for a server. An upstream that has not listed its tools yet is one."""
    if paths.is_within(mount.path, "system") or not permissions.is_listed(key, mount):
        return False
    return mount.handler.commands() is None or any(permissions.may_call(key, mount, mount.commands.values()))
