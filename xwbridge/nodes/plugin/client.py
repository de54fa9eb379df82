"""Requests to a plugin."""

import uuid
from collections.abc import Mapping
from typing import TypeGuard

import msgspec
from msgspec import Raw

from xwbridge.nodes.plugin.contract import Description, Export, Manifest
from xwbridge.tree.errors import ErrorBody, HtbpError, invalid, parse, unavailable
from xwbridge.tree.upstreams import status_failure, transport_failure
from xwbridge.wire import json
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import HttpClient, NotSent, Response

CALL_SECONDS = 30
PROBE_SECONDS = 10
MAX_BYTES = 1 << 20

_Outcome = Response | Disconnected | TooLong


class _Health(msgspec.Struct):
    healthy: object = None


class PluginClient:
    def __init__(self, http: HttpClient) -> None:
        self.http = http

    async def check_health(self, manifest: Manifest) -> None:
        """Raises `unavailable`, saying why."""
        body = await self._get(manifest, manifest.health_path, "health check")
        try:
            healthy = json.decode(body, _Health).healthy is True
        except ValueError:
            healthy = False
        if not healthy:
            raise unavailable('The plugin\'s health check did not answer {"healthy": true}', retryable=True)

    async def exports(self, manifest: Manifest) -> tuple[Export, ...]:
        body = await self._get(manifest, "/~describe", "~describe")
        return parse(body, Description, "~describe from the plugin").exports

    async def call(
        self, manifest: Manifest, headers: Mapping[str, str], method: str, arguments: object, *, reads: bool
    ) -> Raw:
        """A passing failure is tried once more under the same request id, on which plugins deduplicate.

        A caller's own retry would get a new id, so only what cannot have run twice is marked retryable.
        """
        body = json.encode({"tool": method, "arguments": arguments})
        if len(body) > MAX_BYTES:
            raise invalid(f"A plugin takes at most {MAX_BYTES >> 20} MiB of arguments")
        sent = {**headers, "X-TB-Request-Id": str(uuid.uuid4())}
        sent["Accept"] = sent["Content-Type"] = "application/json"
        outcome = await self._post(manifest, sent, body)
        if not _succeeded(outcome) and _failure(outcome, repeatable=True).retryable:
            again = await self._post(manifest, sent, body)
            # If the first attempt may have run, the caller must learn that.
            outcome = outcome if isinstance(again, NotSent) else again
        if not _succeeded(outcome):
            raise _failure(outcome, repeatable=reads)
        try:
            return json.decode(outcome.body.decode(errors="replace").encode() or b"null", Raw)
        except ValueError:
            raise unavailable("The call ran, but the plugin's answer is not JSON") from None

    async def _post(self, manifest: Manifest, headers: Mapping[str, str], body: bytes) -> _Outcome:
        try:
            return await self.http.request(
                "POST", manifest.url(), headers, body, timeout=CALL_SECONDS, limit=MAX_BYTES
            )
        except (Disconnected, TooLong) as error:
            return error

    async def _get(self, manifest: Manifest, path: str, what: str) -> bytes:
        headers = {"Accept": "application/json"}
        try:
            response = await self.http.request(
                "GET", manifest.url(path), headers, timeout=PROBE_SECONDS, limit=MAX_BYTES
            )
        except (Disconnected, TooLong) as error:
            raise unavailable(f"The plugin's {what} failed: {error}", retryable=True) from None
        if response.status >= 300:
            message = f"The plugin's {what} answered HTTP {response.status}"
            raise unavailable(message, retryable=response.status >= 500)
        return response.body


def _failure(outcome: _Outcome, *, repeatable: bool) -> HtbpError:
    """The error for an outcome that is not a success."""
    if not isinstance(outcome, Response):
        return transport_failure(outcome, repeatable=repeatable)
    try:
        error = json.decode(outcome.body, ErrorBody)
    except ValueError:
        plain = status_failure(outcome.status, repeatable=repeatable)
        return unavailable(plain.message, retryable=plain.retryable)
    retryable = error.retryable and (repeatable or error.code == "rate_limited")
    return HtbpError(error.code, error.message, retryable=retryable)


def _succeeded(outcome: _Outcome) -> TypeGuard[Response]:
    return isinstance(outcome, Response) and outcome.status < 300
