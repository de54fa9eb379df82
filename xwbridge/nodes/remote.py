"""A `remote` node mounts another gateway's tree."""

from collections.abc import Mapping
from functools import partial
from urllib.parse import urlsplit

from xwbridge import __version__
from xwbridge.config import bare_host
from xwbridge.tree.errors import invalid, unavailable
from xwbridge.tree.federation.hops import VIA, bad_reply
from xwbridge.tree.federation.policy import Policy
from xwbridge.tree.federation.remote import Remote
from xwbridge.tree.node import Kind, Node
from xwbridge.tree.upstreams import Authenticated, Upstreams, transport_failure
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import Response
from xwbridge.wire.shapes import Strict


class RemoteConfig(Strict, frozen=True):
    base_url: str
    sk_ref: str | None = None


def remote_kind(upstreams: Upstreams, policy: Policy) -> Kind[RemoteConfig]:
    return Kind("remote", RemoteConfig, partial(RemoteNode, upstreams, policy))


class RemoteNode(Remote):
    def __init__(self, upstreams: Upstreams, policy: Policy, node: Node, config: RemoteConfig) -> None:
        super().__init__(policy, node.path, has_key=config.sk_ref is not None)
        upstreams.check_url(node, "baseUrl", config.base_url)
        if "?" in config.base_url or "#" in config.base_url:
            raise invalid("Bad config: `baseUrl` takes no query")
        if node.virtualize:
            raise invalid("`virtualize` does not apply to a remote; narrow its key, or deny paths under it")
        try:
            self._host = bare_host(urlsplit(config.base_url).hostname or "")
        except ValueError as error:
            raise invalid(f"Bad config: `baseUrl`: {error}") from None
        self._upstreams, self._client = upstreams, upstreams.client(node)
        self._base_url, self._login = config.base_url.rstrip("/"), Authenticated(auth_ref=config.sk_ref)

    async def check(self) -> None:
        if not self.policy.allows(self._host):
            raise invalid(f"`{self._host}` is not on the allow-list; an admin adds it in system/federation")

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
        if not self.policy.allows(self._host):
            raise unavailable("This remote's host is no longer on the allow-list; see system/federation")
        self.policy.check_route(via)
        sent = {
            **headers,
            "User-Agent": f"xwbridge/{__version__}",
            VIA: ", ".join((*via, self.policy.instance_id)),
            **self._upstreams.credentials(self._login),
        }
        method, url = "GET" if body is None else "POST", self._base_url + target
        try:
            return await self._client.request(method, url, sent, body, timeout=seconds, limit=limit)
        except (Disconnected, TooLong) as error:
            if repeatable and isinstance(error, TooLong):
                raise bad_reply(f"it is over {limit} bytes") from None
            raise transport_failure(error, repeatable=repeatable) from None
