"""A mounted gateway: how paths map onto it, what a key may do there, and asking it a question."""

import re
from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import quote, urlsplit

from xwbridge.access.keys import Key
from xwbridge.config import bare_host
from xwbridge.tree import paths
from xwbridge.tree.errors import HtbpError, denied, invalid, not_found, unavailable
from xwbridge.tree.federation import hops
from xwbridge.tree.federation.hops import Budget, RemoteFailure, bad_reply
from xwbridge.tree.federation.policy import Policy
from xwbridge.tree.node import Handler, Node
from xwbridge.tree.oversight import OverseenKey
from xwbridge.tree.registry import Registry
from xwbridge.tree.upstreams import MAX_RESULT_BYTES, Authenticated, Upstreams, transport_failure
from xwbridge.wire import json
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import Response
from xwbridge.wire.shapes import Shape

T = TypeVar("T")

PROBE_SECONDS = 10
JSON_HEADERS = {"Accept": "application/json", "Content-Type": "application/json"}

# A gateway further on might decode these once more, and so reach another path than the one we checked.
_ALIAS = re.compile(r"%[0-9a-f]{2}|\\")
# These take the remote's key too, but lie outside its tree, where no scope on our side could name an agent.
_OUTSIDE_THE_TREE = ("acp/rpc", "gateway/openclaw")


class _Refusal(Shape, frozen=True):
    message: str = ""
    retryable: bool = True


class Remote(Handler):
    """Paths are local and normalised unless they are said to be the remote's own."""

    holds_tools = has_probe = True

    def __init__(
        self, upstreams: Upstreams, policy: Policy, node: Node, base_url: str, sk_ref: str | None
    ) -> None:
        """Raises `ValueError` for a host that no allow-list could name."""
        self.policy, self.path, self.has_key = policy, node.path, sk_ref is not None
        #: Whether it was last seen to take part in federated search.
        self.is_searchable = False
        self._base_url, self._host = base_url, bare_host(urlsplit(base_url).hostname or "")
        self._upstreams, self._client = upstreams, upstreams.client(node)
        self._login = Authenticated(auth_ref=sk_ref)

    async def check(self) -> None:
        if not self.policy.allows(self._host):
            raise invalid(f"`{self._host}` is not on the allow-list; an admin adds it in system/federation")

    async def probe(self) -> None:
        response = await self.send(
            "/~help", (), JSON_HEADERS, None, seconds=PROBE_SECONDS, limit=MAX_RESULT_BYTES, repeatable=True
        )
        _decoded(response, object)

    async def send(
        self,
        target: str,
        via: tuple[str, ...],
        headers: Mapping[str, str],
        body: bytes | None,
        *,
        seconds: float,
        limit: int,
        repeatable: bool,
    ) -> Response:
        """A GET, or with a body a POST. Raises `HtbpError`."""
        if not self.policy.allows(self._host):
            raise unavailable("This remote's host is no longer on the allow-list; see system/federation")
        self.policy.check_route(via)
        sent = {
            **headers,
            hops.VIA: ", ".join((*via, self.policy.instance_id)),
            **self._upstreams.credentials(self._login),
        }
        method, url = "GET" if body is None else "POST", self._base_url + target
        try:
            return await self._client.request(method, url, sent, body, timeout=seconds, limit=limit)
        except (Disconnected, TooLong) as error:
            if repeatable and isinstance(error, TooLong):
                raise bad_reply(f"it is over {limit} bytes") from None
            raise transport_failure(error, repeatable=repeatable) from None

    def holds(self, key: Key, action: str, path: str) -> bool:
        if isinstance(key, OverseenKey) and key.is_kept_from(self.own_path(path)):
            return False
        return key.may(action, path) and not key.scopes.deny(action, self.path)

    def holds_command(self, key: Key, action: str, path: str) -> bool:
        return self.holds(key, action, path) and not key.scopes.deny(action, paths.parent(path))

    def is_open_to(self, key: Key, path: str) -> bool:
        return self.holds(key, "read", path) and self.holds(key, "call", path)

    def require_read(self, key: Key, path: str) -> None:
        if not self.holds(key, "read", path):
            raise not_found()

    def require_call(self, key: Key, path: str) -> None:
        if not self.holds_command(key, "read", path) or self.own_path(path) in _OUTSIDE_THE_TREE:
            raise not_found()
        if not self.holds_command(key, "call", path):
            raise denied(f"This key lacks `call` on `{path}`")

    def own_path(self, path: str) -> str:
        """As the remote knows it. Empty for the mount and anything above it."""
        return path[len(self.path) + 1 :]

    def target(self, path: str, verb: str = "") -> str:
        if _ALIAS.search(own := self.own_path(path)):
            raise not_found()
        return "/" + "/".join(filter(None, (quote(own), verb)))

    def rebase(self, own: str) -> str:
        """The local path for one that the remote sent."""
        try:
            if own == own.lower() and not _ALIAS.search(own):
                return paths.from_segments(f"{self.path}/{own}".split("/")) if own else self.path
        except HtbpError:
            pass
        raise bad_reply("it has a path that is not canonical")

    async def ask(
        self,
        target: str,
        shape: type[T],
        budget: Budget,
        limit: int,
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> T:
        """A request that only reads. Raises `RemoteFailure`."""
        clock, settings = self.policy.clock, self.policy.settings
        seconds = budget.deadline - clock.seconds()
        left = int(seconds * 1000) - settings.search_return_reserve_ms
        if left < settings.search_min_child_work_ms or not budget.sources:
            raise RemoteFailure("budget_exhausted", "No time was left to ask the remote", retryable=True)
        sent = {**JSON_HEADERS, hops.REMAINING_MS: str(left), hops.SOURCE_BUDGET: str(budget.sources)}
        sent |= headers or {}
        encoded = None if body is None else json.encode(body)
        try:
            response = await self.send(
                target, budget.via, sent, encoded, seconds=seconds, limit=limit, repeatable=True
            )
        except RemoteFailure:
            raise
        except HtbpError as error:
            is_late = clock.seconds() >= budget.deadline - 0.001
            reason: hops.Status = "timed_out" if is_late else "unavailable"
            raise RemoteFailure(reason, error.message, retryable=error.retryable) from None
        return _decoded(response, shape)


class Remotes:
    """The remotes that are mounted now."""

    def __init__(self, registry: Registry, policy: Policy) -> None:
        self.policy, self.registry = policy, registry
        self._mounted: dict[str, Remote] = {}
        registry.watch(self._changed)
        for path in registry.mounts:
            self._changed(path)

    def at(self, path: str) -> Remote | None:
        """The remote that serves this path. A local node under its mount comes first."""
        owner = self.registry.owner(path) if self._mounted else None
        return self._mounted.get(owner.path) if owner else None

    def under(self, key: Key, prefix: str) -> list[Remote]:
        """Those that `key` is shown and that may hold something at or under `prefix`, in path order."""
        above = self.at(prefix)
        return [
            remote
            for path, remote in sorted(self._mounted.items())
            if (remote is above or paths.is_within(path, prefix)) and remote.is_open_to(key, path)
        ]

    def _changed(self, path: str) -> None:
        mount = self.registry.mounts.get(path)
        if mount and isinstance(mount.handler, Remote):
            self._mounted[path] = mount.handler
        else:
            self._mounted.pop(path, None)


def _decoded(response: Response, shape: type[T]) -> T:
    if response.status != 200:
        raise _refusal(response)
    try:
        response.body.decode()  # The decoder does not look inside the schemas that we pass on.
        return json.decode(response.body, shape)
    except ValueError:
        raise bad_reply("it is not JSON of the expected shape") from None


def _refusal(response: Response) -> RemoteFailure:
    status = response.status
    try:
        said = json.decode(response.body, _Refusal)
    except ValueError:
        said = _Refusal()
    if status == 503 and hops.LOOP_WORD in said.message:
        return hops.loop()
    if status == 503 and hops.HOPS_WORD in said.message:
        return hops.too_many_hops()
    advice = "; check the secret in this node's `skRef`" if status == 401 else ""
    retryable = said.retryable and (status >= 500 or status == 429)
    return RemoteFailure(
        "unavailable", f"The remote answered HTTP {status}{advice}", retryable=retryable, answered=status
    )
