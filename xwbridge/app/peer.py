"""A client of the app's protocol, as the methods see it."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from msgspec import Raw
from twisted.internet.defer import Deferred, fail
from twisted.python.failure import Failure

from xwbridge.access.keys import Key
from xwbridge.agents.session import Refused
from xwbridge.storage.database import StorageFailure
from xwbridge.wire.channel import Channel
from xwbridge.wire.jsonrpc import INVALID_REQUEST, TOO_MANY_REQUESTS, Call, Handlers, RpcError, ServingPeer
from xwbridge.wire.rations import Exhausted, Ration

T = TypeVar("T")

EXECUTION_FAILED = -32002
FORBIDDEN = -32003
NOT_FOUND = -32004

#: For each owner, over all connections. There is room for several to follow each turn.
MAX_REQUESTS, MAX_REQUESTS_BYTES = 8192, 512 << 20
_open = Ration("open requests", MAX_REQUESTS, MAX_REQUESTS_BYTES)


class AppPeer(ServingPeer):
    success_mark, failure_mark = b'"ok":true,', b'"ok":false,'

    def __init__(
        self, clock: Any, methods: Handlers, channel: Channel, key: Key, base_url: Callable[[], str]
    ) -> None:
        super().__init__(clock, channel, methods)
        self.clock, self.key, self.base_url = clock, key, base_url

    def start(self, work: Coroutine[Any, Any, T], size: int) -> Deferred[T]:
        try:
            _open.take(self.key.owner, size)
        except Exhausted as error:
            work.close()
            return fail(RpcError(TOO_MANY_REQUESTS, str(error)))
        return super().start(work, size).addBoth(self._give_back, size)

    def _give_back(self, outcome: Any, size: int) -> Any:
        _open.give_back(self.key.owner, size)
        return outcome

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
