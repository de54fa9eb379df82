"""A `remote` node mounts another gateway's tree."""

from functools import partial

from xwbridge.tree.errors import invalid
from xwbridge.tree.federation.policy import Policy
from xwbridge.tree.federation.remote import Remote
from xwbridge.tree.node import Kind, Node
from xwbridge.tree.upstreams import Upstreams
from xwbridge.wire.shapes import Strict


class RemoteConfig(Strict, frozen=True):
    base_url: str
    sk_ref: str | None = None


def remote_kind(upstreams: Upstreams, policy: Policy) -> Kind[RemoteConfig]:
    return Kind("remote", RemoteConfig, partial(_open, upstreams, policy))


def _open(upstreams: Upstreams, policy: Policy, node: Node, config: RemoteConfig) -> Remote:
    upstreams.check_url(node, "baseUrl", config.base_url)
    if "?" in config.base_url or "#" in config.base_url:
        raise invalid("Bad config: `baseUrl` takes no query")
    if node.virtualize:
        raise invalid("`virtualize` does not apply to a remote; narrow its key, or deny paths under it")
    try:
        return Remote(upstreams, policy, node, config.base_url.rstrip("/"), config.sk_ref)
    except ValueError as error:
        raise invalid(f"Bad config: `baseUrl`: {error}") from None
