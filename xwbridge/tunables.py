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


class Tunables(Struct, rename="camel", forbid_unknown_fields=True, frozen=True, kw_only=True):
    #: Empty leaves it to `public_url` in the configuration file.
    canonical_origin: _Origin = ""
    #: Zero leaves it to `drain_seconds` there: clients send zero by default, which must cut off no turn.
    shutdown_drain_sec: Annotated[int, Meta(ge=0, le=300)] = 0
    tool_cache_ttl_sec: Count = 300
    device_reclaim_sec: TimerSeconds = 86400

    ref_threshold_bytes: Count = 1 << 20
    ref_ttl_sec: LinkSeconds = 900
    upload_grant_ttl_sec: LinkSeconds = 900
    store_upload_ttl_sec: LinkSeconds = 900
    store_share_ttl_sec: LinkSeconds = 900
    store_read_ttl_sec: LinkSeconds = 900
    store_max_object_bytes: ObjectBytes = 256 << 20
    store_relay_max_bytes: ObjectBytes = 256 << 20
    store_call_max_object_bytes: ObjectBytes = 256 << 20
    store_call_max_bytes: Count = 512 << 20
    store_call_max_objects: Count = 4
    store_call_allowed_content_types: Annotated[tuple[MediaRange, ...], Meta(max_length=1000)] = ("*/*",)
    store_cleanup_interval_sec: TimerSeconds = 900

    remote_allowlist: Annotated[tuple[str, ...], Meta(max_length=1000)] = ()
    max_hops: Annotated[int, Meta(gt=0, le=16)] = 4
    search_concurrency: Annotated[int, Meta(gt=0, le=64)] = 4
    search_max_sources: Annotated[int, Meta(gt=0, le=256)] = 16
    search_deadline_ms: Count = 2500
    search_max_response_bytes: Count = 512 << 10
    search_min_child_work_ms: Count = 200
    search_return_reserve_ms: Count = 100
    search_session_ttl_sec: Count = 300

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
