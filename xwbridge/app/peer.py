"""A client of the app's protocol, as the methods see it."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw
from twisted.python.failure import Failure

from xwbridge.access.keys import Key
from xwbridge.agents.session import Refused
from xwbridge.storage.database import StorageFailure
from xwbridge.wire.channel import Channel
from xwbridge.wire.jsonrpc import INVALID_REQUEST, Call, Handlers, RpcError, ServingPeer

EXECUTION_FAILED = -32002
FORBIDDEN = -32003
NOT_FOUND = -32004


class AppPeer(ServingPeer):
    success_mark, failure_mark = b'"ok":true,', b'"ok":false,'

    def __init__(
        self, clock: Any, methods: Handlers, channel: Channel, key: Key, base_url: Callable[[], str]
    ) -> None:
        super().__init__(clock, channel, methods)
        self.clock, self.key, self.base_url = clock, key, base_url

    def on_notification(self, method: str, params: Raw) -> None:
        # There are none in this protocol, and a POST would otherwise never be answered.
        self.refuse(None, RpcError(INVALID_REQUEST, "Invalid request: `id` is missing"))

    def error_for(self, failure: Failure) -> RpcError:
        if isinstance(failure.value, StorageFailure):
            return RpcError(EXECUTION_FAILED, str(failure.value), {"code": "STORAGE_FAILED"})
        if isinstance(failure.value, Refused):
            return RpcError(EXECUTION_FAILED, str(failure.value), {"code": failure.value.code})
        return super().error_for(failure)


def peer_of(call: Call) -> AppPeer:
    assert isinstance(call.peer, AppPeer)
    return call.peer


def caller(call: Call) -> Key:
    return peer_of(call).key
