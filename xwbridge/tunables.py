"""The settings that `system/config` changes while the daemon runs."""

from collections.abc import Callable
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from xwbridge.config import bare_host

#: What every JSON parser holds exactly.
Count = Annotated[int, Meta(gt=0, lt=1 << 53)]
LinkSeconds = Annotated[int, Meta(gt=0, le=7 * 86400)]
TimerSeconds = Annotated[int, Meta(gt=0, le=2147483)]
ObjectBytes = Annotated[int, Meta(gt=0, le=1 << 30)]
MediaRange = Annotated[str, Meta(pattern=r"^\s*(\*/\*|[\w.+-]+/(\*|[\w.+-]+))\s*$", max_length=255)]
_Origin = Annotated[str, Meta(pattern=r"^\s*(https?://[\[\]A-Za-z0-9._:-]+/?)?\s*$", max_length=300)]


def _about(meaning: str) -> Meta:
    return Meta(description=meaning)


class Tunables(Struct, rename="camel", forbid_unknown_fields=True, frozen=True, kw_only=True):
    canonical_origin: Annotated[_Origin, _about("What links start with. Empty leaves it to public_url")] = ""
    # Clients send zero by default, which must cut off no turn.
    shutdown_drain_sec: Annotated[
        int, Meta(ge=0, le=300), _about("How long work gets after SIGTERM. 0 leaves it to drain_seconds")
    ] = 0
    tool_cache_ttl_sec: Annotated[Count, _about("How long an upstream's list of tools is used")] = 300
    device_reclaim_sec: Annotated[TimerSeconds, _about("How long an absent device keeps its nodes")] = 86400

    ref_threshold_bytes: Annotated[Count, _about("A larger entry is given as a link")] = 1 << 20
    ref_ttl_sec: Annotated[LinkSeconds, _about("The life of a link to an entry")] = 900
    upload_grant_ttl_sec: Annotated[LinkSeconds, _about("How long a device may upload for a call")] = 900
    store_upload_ttl_sec: Annotated[LinkSeconds, _about("The time to begin an upload")] = 900
    store_share_ttl_sec: Annotated[LinkSeconds, _about("The longest life of a share")] = 900
    store_read_ttl_sec: Annotated[LinkSeconds, _about("The life of a link to an object")] = 900
    store_max_object_bytes: Annotated[ObjectBytes, _about("The largest object")] = 256 << 20
    store_relay_max_bytes: Annotated[ObjectBytes, _about("The largest upload that is relayed")] = 256 << 20
    store_call_max_object_bytes: Annotated[ObjectBytes, _about("The largest object from a device")] = (
        256 << 20
    )
    store_call_max_bytes: Annotated[Count, _about("How much a device may upload for a call")] = 512 << 20
    store_call_max_objects: Annotated[Count, _about("How many objects it may upload for a call")] = 4
    store_call_allowed_content_types: Annotated[
        tuple[MediaRange, ...],
        Meta(max_length=1000),
        _about("The types that a device may upload, such as image/*"),
    ] = ("*/*",)
    store_cleanup_interval_sec: Annotated[TimerSeconds, _about("How often what has expired is removed")] = 900

    remote_allowlist: Annotated[
        tuple[str, ...], Meta(max_length=1000), _about("More hosts that remotes may name")
    ] = ()
    max_hops: Annotated[int, Meta(gt=0, le=16), _about("How many gateways may forward a request")] = 4
    search_concurrency: Annotated[
        int, Meta(gt=0, le=64), _about("How many remotes a search asks at once")
    ] = 4
    search_max_sources: Annotated[
        int, Meta(gt=0, le=256), _about("How many gateways take part in a search")
    ] = 16
    search_deadline_ms: Annotated[Count, _about("How long a search waits for remotes")] = 2500
    search_max_response_bytes: Annotated[Count, _about("The largest answer of a remote to a search")] = (
        512 << 10
    )
    search_min_child_work_ms: Annotated[Count, _about("The least time that a remote is given")] = 200
    search_return_reserve_ms: Annotated[Count, _about("How much sooner a remote must finish")] = 100
    search_session_ttl_sec: Annotated[Count, _about("How long a federated search's cursors last")] = 300

    def __post_init__(self) -> None:
        force_setattr(self, "canonical_origin", self.canonical_origin.strip().rstrip("/"))
        if self.canonical_origin:
            check_host_and_port("canonicalOrigin", self.canonical_origin)
        types = tuple(each.strip().lower() for each in self.store_call_allowed_content_types)
        force_setattr(self, "store_call_allowed_content_types", types)
        try:
            force_setattr(self, "remote_allowlist", tuple(map(bare_host, self.remote_allowlist)))
        except ValueError as error:
            raise ValueError(f"`remoteAllowlist`: {error}") from None

    @property
    def max_upload_bytes(self) -> int:
        """Every upload is relayed through the daemon, so both limits hold."""
        return min(self.store_max_object_bytes, self.store_relay_max_bytes)

    @property
    def max_call_upload_bytes(self) -> int:
        return min(self.max_upload_bytes, self.store_call_max_object_bytes, self.store_call_max_bytes)

    def lets_calls_upload(self, content_type: str) -> bool:
        kind = content_type.partition(";")[0].strip().lower()
        ranges = {"*/*", f"{kind.partition('/')[0]}/*", kind}
        return not ranges.isdisjoint(self.store_call_allowed_content_types)


#: Gives those in force. Call it at each use.
Current = Callable[[], Tunables]


def check_host_and_port(field: str, url: str) -> None:
    try:
        usable = (parts := urlsplit(url)).hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(f"`{field}` has a bad host or port")
