"""Lets a device upload on its caller's behalf, for the length of one call:

    with capabilities.during_call(caller.owner, f"device:{id}", call_id, deadline) as upload:
        ...  # Send `upload` to the device as the call's `context.upload`, and await the result.

A call that uploads nothing never touches the database.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from secrets import token_urlsafe
from typing import Any

from attrs import define

from xwbridge.storage import objects
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.tree.errors import denied
from xwbridge.wire.shapes import timestamp

MAX_OBJECTS = 4
MAX_BYTES = 512 << 20


@define
class Capability:
    owner: str
    producer: str
    #: Ours, and never reused.
    call_id: str
    expires_at: float
    used: bool = False


class Capabilities:
    def __init__(self, clock: Any, database: Database, max_object_bytes: int) -> None:
        self._clock, self._database = clock, database
        self._max_object_bytes = min(max_object_bytes, MAX_BYTES)
        self._live: dict[bytes, Capability] = {}

    @contextmanager
    def during_call(
        self, owner: str, producer: str, call_id: str, expires_at: float
    ) -> Iterator[dict[str, object]]:
        """Leaving ends the capability and its unfinished uploads. Finished objects stay."""
        token = token_urlsafe(24)
        capability = self._live[_digest(token)] = Capability(owner, producer, call_id, expires_at)
        try:
            yield {
                "token": token,
                "expiresAt": timestamp(expires_at),
                "maxBytes": self._max_object_bytes,
                "maxObjects": MAX_OBJECTS,
            }
        finally:
            del self._live[_digest(token)]
            if capability.used:
                ending = self._database.write(objects.end_uploads_of_call_txn, call_id)
                ending.addErrback(lambda failure: failure.trap(StorageFailure))  # They expire anyway.

    def redeem(self, token: str) -> Capability:
        capability = self._live.get(_digest(token))
        if capability is None or self._clock.seconds() >= capability.expires_at:
            raise denied("This upload capability is not valid, or its call has ended")
        capability.used = True
        return capability


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
