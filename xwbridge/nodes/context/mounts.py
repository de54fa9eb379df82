"""Which shelf a context or skill hub stands on: the platform's storage, or a bucket of the user's own."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Raw
from msgspec.structs import force_setattr, replace

from xwbridge.access.keys import Key
from xwbridge.config import S3Name
from xwbridge.nodes.context.shapes import Config, config_of, entry_path
from xwbridge.storage.backends import Backends
from xwbridge.storage.database import Database
from xwbridge.storage.s3.bucket import Bucket
from xwbridge.storage.s3.client import Location, S3Client
from xwbridge.storage.s3.shelf import BucketShelf
from xwbridge.storage.shelves import Shelf
from xwbridge.storage.shelves_indexed import IndexedShelf
from xwbridge.tree.errors import denied, invalid, parse, unavailable
from xwbridge.tree.node import Node
from xwbridge.tree.upstreams import Upstreams
from xwbridge.wire import json
from xwbridge.wire.shapes import Shape, Strict

T = TypeVar("T")

#: `r2` is what older clients call `storage`.
PLATFORM_PROVIDERS = ("storage", "r2")
SHELF_PROVIDERS = (*PLATFORM_PROVIDERS, "s3")


class _Prefixed(Strict, frozen=True, kw_only=True):
    prefix: str = ""

    def __post_init__(self) -> None:
        force_setattr(self, "prefix", entry_path(self.prefix.lstrip("/"), may_be_empty=True))


class _Platform(_Prefixed, frozen=True):
    backend_id: str = ""


class _OwnBucket(_Prefixed, frozen=True):
    endpoint: str
    bucket: S3Name
    region: S3Name = "us-east-1"


class _Credentials(Shape, frozen=True):
    access_key_id: Annotated[str, Meta(pattern=r"^\s*[!-~]+\s*$")]
    secret_access_key: str


class Mounts:
    def __init__(
        self, clock: Any, database: Database, backends: Backends, s3: S3Client, upstreams: Upstreams
    ) -> None:
        self._indexed = partial(IndexedShelf, clock, database, backends)
        self._backends, self._s3, self._upstreams = backends, s3, upstreams

    def admit(self, node: Node, config: Config, writer: Key) -> Config:
        """Pin a mount on the platform's storage to its back end."""
        if config.provider not in PLATFORM_PROVIDERS:
            return config
        place = _provider_config(config, _Platform)
        backend = place.backend_id or self._backends.active
        if backend not in self._backends.stores:
            raise invalid(f"Bad config: there is no storage back end `{backend}`")
        if place.prefix and not writer.may("admin", "system/storage"):
            raise denied(
                "`prefix` needs `admin` on system/storage, since it can name another node's files. "
                "Leave it out, and the node gets a place of its own"
            )
        pinned = {**(config.provider_config or {}), "backendId": Raw(json.encode(backend))}
        return replace(config, provider="storage", provider_config=pinned)

    def shelf_of(self, node: Node, config: Config) -> Callable[[], Shelf]:
        """Call the result for each use: it reads the credentials anew."""
        if config.provider not in SHELF_PROVIDERS:
            raise invalid(f"Bad config: the `provider` of a {node.kind} is `storage` or `s3`")
        if config.export is not None:
            raise invalid("Bad config: `export` applies only to a plugin")
        return self._own_bucket(node, config) if config.provider == "s3" else self._platform(node, config)

    def _platform(self, node: Node, config: Config) -> Callable[[], Shelf]:
        if config.auth_ref is not None:
            raise invalid("Bad config: the provider `storage` takes no `authRef`")
        place = _provider_config(config, _Platform)
        own_name = f"{'ctx' if node.kind == 'context' else 'skills'}/{node.path}"
        return partial(self._indexed, place.backend_id, place.prefix or own_name)

    def _own_bucket(self, node: Node, config: Config) -> Callable[[], Shelf]:
        if not node.trusted:
            raise denied("Mounting an S3 endpoint needs `admin` on the node's path")
        place, reference = _provider_config(config, _OwnBucket), config.auth_ref
        self._upstreams.check_url(node, "endpoint", place.endpoint)
        if "?" in place.endpoint:
            raise invalid("Bad config: `endpoint` may not have a query")
        if reference is None:
            raise invalid("Bad config: `authRef` must name a secret that holds the bucket's credentials")

        def shelf() -> Shelf:
            location = Location(place.endpoint, place.bucket, place.region, *self._credentials(reference))
            return BucketShelf(Bucket(self._s3, location, place.prefix))

        return shelf

    def _credentials(self, reference: str) -> tuple[str, str]:
        try:
            credentials = json.decode(self._upstreams.secret(reference).encode(), _Credentials)
        except ValueError:
            raise unavailable(
                f"The secret `{reference}` must be JSON with `accessKeyId` and `secretAccessKey`"
            ) from None
        return credentials.access_key_id.strip(), credentials.secret_access_key.strip()


def pinned_backend(node: Node) -> str | None:
    """The platform's back end that a node stands on, if any."""
    if node.kind not in ("context", "skillhub") or node.device:
        return None
    config = config_of(node)
    return _provider_config(config, _Platform).backend_id if config.provider in PLATFORM_PROVIDERS else None


def _provider_config(config: Config, shape: type[T]) -> T:
    return parse(json.encode(config.provider_config or {}), shape, "providerConfig")
