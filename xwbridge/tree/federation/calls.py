"""Calls that go on to a remote."""

import hashlib
from collections.abc import Mapping
from urllib.parse import urlencode

from msgspec import Raw

from xwbridge.access.keys import Key
from xwbridge.tree.commands import DELIVERY_KEY, Arguments, Call
from xwbridge.tree.errors import ErrorBody, HtbpError, invalid, unavailable
from xwbridge.tree.federation.remote import JSON_HEADERS, Remote
from xwbridge.tree.results import TOOL_ERROR, Delivered, Failed
from xwbridge.tree.upstreams import CALL_SECONDS, MAX_RESULT_BYTES, status_failure
from xwbridge.wire import json
from xwbridge.wire.http import Response

MAX_MESSAGE_CHARACTERS = 2000
IDEMPOTENCY_KEY = "x-tb-idempotency-key"
MAX_IDEMPOTENCY_KEY = 255


async def relay(
    remote: Remote, target: str, via: tuple[str, ...], headers: Mapping[str, str], body: bytes | None
) -> Response:
    """The caller has been authorised. Raises `HtbpError` if there is no answer to pass on."""
    response = await remote.send(
        target, via, headers, body, seconds=CALL_SECONDS, limit=MAX_RESULT_BYTES, repeatable=body is None
    )
    if not (200 <= response.status < 300 or 400 <= response.status < 600):
        raise unavailable(f"The remote answered HTTP {response.status}; redirects are not followed")
    return response


def idempotency_header(remote: Remote, key: Key, given: str | None) -> dict[str, str]:
    """The remote sees one owner for all our callers, whose keys must not meet there."""
    if not given:
        return {}
    if len(given) > MAX_IDEMPOTENCY_KEY:
        raise invalid(f"{IDEMPOTENCY_KEY} has at most {MAX_IDEMPOTENCY_KEY} characters")
    scope = json.encode((remote.policy.instance_id, key.owner, given))
    return {IDEMPOTENCY_KEY: hashlib.sha256(scope).hexdigest()}


async def run(remote: Remote, path: str, arguments: Arguments, call: Call) -> object:
    """A remote command's `run`, for callers that need its value rather than its response."""
    target, headers = remote.target(path), JSON_HEADERS
    if DELIVERY_KEY in arguments:
        query = urlencode(call.queueing.query, doseq=True)
        target += query and f"?{query}"
        headers = headers | idempotency_header(remote, call.key, call.queueing.idempotency_key)
    response = await relay(remote, target, (), headers, json.encode(arguments))
    if response.status >= 400:
        raise _error(response)
    try:
        value = json.decode(response.body.decode().encode() or b"null", Raw)
    except ValueError:
        raise unavailable("The call ran, but the remote's answer is not JSON") from None
    if TOOL_ERROR in response.headers:
        return Failed(value)
    if DELIVERY_KEY in arguments:
        return Delivered("mailbox" if response.status == 202 else "realtime", value)
    return value


def _error(response: Response) -> HtbpError:
    try:
        said = json.decode(response.body, ErrorBody)
    except ValueError:
        return status_failure(response.status, repeatable=False)
    return HtbpError(said.code, said.message[:MAX_MESSAGE_CHARACTERS], retryable=said.retryable)
