"""One JSON-RPC 2.0 peer for every transport and both directions. It does no I/O of its own.

A frame with a `method` is a request, or a notification if it has no `id`; any other is a response.
The two sides number their requests independently, and `jsonrpc` is optional (Codex omits it).
"""

from collections.abc import Callable, Coroutine, Mapping
from contextvars import copy_context
from inspect import isawaitable
from types import CoroutineType, MappingProxyType
from typing import Any, ClassVar, TypeVar

from msgspec import UNSET, Raw, Struct, UnsetType
from twisted.internet.defer import CancelledError, Deferred, fail
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger
from twisted.python.failure import Failure

from xwbridge.wire import json
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.pending import Pending
from xwbridge.wire.spliced import Spliced
from xwbridge.wire.waiting import Latch

T = TypeVar("T")
RequestId = str | int | float | None

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
TOO_MANY_REQUESTS = -32005

MAX_OPEN_REQUESTS = 2048
_LONG_PARAMS_BYTES = 16 << 20

log = Logger()


class RpcError(Exception):
    """An error response: raised by a handler to send one, and by `Peer.call` on receiving one."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data


class Fault(Struct, omit_defaults=True):
    code: int | str | None = None
    message: str | None = None
    data: Any = None


class Frame(Struct, gc=False):
    id: RequestId | UnsetType = UNSET
    method: str | None = None
    params: Raw = Raw(b"{}")
    result: Raw = Raw()
    error: Fault | str | None = None
    # Some XWorkmate adapters answer with `ok` and `payload` alone.
    payload: Raw = Raw(b"null")


class Call(Struct):
    """A request being answered."""

    id: RequestId
    peer: "Peer"


class Handler:
    """A function and the shape of its params.

    A request's function takes `(params, call)` and returns the result, a coroutine or a Deferred.
    A notification's takes `(params)`. A lost connection does not cancel either.
    """

    __slots__ = ("function", "read")

    def __init__(self, shape: type[Any], function: Callable[..., Any]) -> None:
        self.read: Callable[[Raw], Any] = json.decoder(shape)
        self.function = function


class Empty(Struct):
    """Params or a result with nothing in it that we read."""


Handlers = Mapping[str, Handler]
_NONE: Handlers = MappingProxyType({})
_NULL = Raw(b"null")
_read_frame = json.decoder(Frame)


def notification(method: str, params: object) -> bytes:
    return json.encode({"jsonrpc": "2.0", "method": method, "params": params})


def result_of(response: Frame, shape: type[T]) -> T:
    """The result that a response holds. Raises `RpcError` if it holds an error or something else."""
    if isinstance(error := response.error, Fault):
        code = error.code if isinstance(error.code, int) else INTERNAL_ERROR
        raise RpcError(code, error.message or "no reason given", error.data)
    if error:
        raise RpcError(INTERNAL_ERROR, error)
    try:
        return json.decode(response.result or response.payload, shape)
    except ValueError as mismatch:
        raise RpcError(INTERNAL_ERROR, f"unexpected answer: {mismatch}") from None


class Peer:
    """Our end of a connection that we opened. What cannot be read is logged and skipped."""

    #: Members added to each response, after `id`.
    success_mark = failure_mark = b""

    def __init__(
        self,
        clock: IReactorTime,
        channel: Channel,
        requests: Handlers = _NONE,
        notifications: Handlers = _NONE,
    ) -> None:
        self.channel = channel
        self._clock = clock
        self._requests, self._notifications = requests, notifications
        self._pending: Pending[RequestId, Frame] = Pending(clock)
        self._answering = 0
        self.last_id = 0
        channel.receiver = self.receive
        channel.closed.listen(self._pending.fail_all)

    def call(self, method: str, params: object, shape: type[T], timeout: float | None) -> Deferred[T]:
        """Fails with `RpcError`, `Disconnected` or `NoAnswer`. Cancelling only stops the wait.

        Pass no timeout only where the caller bounds the wait itself.
        """
        if self.channel.closed.fired:
            return fail(Disconnected(self.channel.closed.value))
        self.last_id = number = self.last_id + 1
        response = self._pending.expect(number, method, timeout)
        Spliced({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).send_to(self.channel)
        return response.addCallback(result_of, shape)

    def notify(self, method: str, params: object) -> None:
        self.channel.send(notification(method, params))

    def receive(self, message: bytes) -> None:
        try:
            frame = _read_frame(message)
        except json.Malformed as error:
            self.unreadable(message, None, RpcError(PARSE_ERROR, f"Parse error: {error}"))
        except json.Mismatch as error:
            self.unreadable(message, None, RpcError(INVALID_REQUEST, f"Invalid request: {error}"))
        else:
            if frame.method is None:
                self._on_response(frame, message)
            elif frame.id is UNSET:
                self.on_notification(frame.method, frame.params)
            else:
                self._on_request(frame.id, frame.method, frame.params)

    def unreadable(self, message: bytes, request_id: RequestId, error: RpcError) -> None:
        log.info("Skipped output that is not JSON-RPC: {text!r}", text=message[:200])

    def unknown_method(self, method: str) -> RpcError:
        return RpcError(METHOD_NOT_FOUND, f"Method not found: {method[:200]}")

    def start(self, work: Coroutine[Any, Any, T], size: int) -> Deferred[T]:
        """Begin on a request that may stay open. `size` is that of its params."""
        return Deferred.fromCoroutine(work)

    def on_notification(self, method: str, params: Raw) -> None:
        if handler := self._notifications.get(method):
            try:
                handler.function(handler.read(params))
            except (json.Mismatch, json.Malformed) as error:
                log.warn("Skipped a {method} notification: {error}", method=method, error=error)

    def refuse(self, request_id: RequestId, error: RpcError) -> None:
        fault = json.encode(Fault(error.code, error.message, error.data))
        parts = json.encode(request_id), self.failure_mark, fault
        self.channel.reply(b'{"jsonrpc":"2.0","id":%b,%b"error":%b}' % parts, error.code)

    def _on_response(self, frame: Frame, message: bytes) -> None:
        request_id = None if frame.id is UNSET else frame.id
        if waiter := self._pending.take(request_id):
            waiter.callback(frame)
        elif not (isinstance(request_id, int) and 0 < request_id <= self.last_id):
            error = RpcError(INVALID_REQUEST, "Invalid request: `method` is missing")
            self.unreadable(message, request_id, error)

    def _on_request(self, request_id: RequestId, method: str, params: Raw) -> None:
        try:
            result = self._dispatch(Call(request_id, self), method, params)
        except Exception:
            self._fail(Failure(), request_id)
            return
        if isinstance(result, CoroutineType):
            result = self.start(result, len(params))
        if hasattr(result, "addBoth"):  # `Deferred` is an abstract class, and those are slow to test for.
            self._answering += 1
            # In this context, so that what it logs names this request and not the one that woke it.
            context = copy_context()
            result.addBoth(lambda outcome: context.run(self._settle, outcome, request_id))
        else:
            self._answer(result, request_id)

    def _dispatch(self, call: Call, method: str, params: Raw) -> Any:
        if (handler := self._requests.get(method)) is None:
            raise self.unknown_method(method)
        if self._answering >= MAX_OPEN_REQUESTS:
            raise RpcError(TOO_MANY_REQUESTS, f"At most {MAX_OPEN_REQUESTS} open requests per connection")
        try:
            arguments = handler.read(Raw(b"{}") if params == _NULL else params)
        except ValueError as error:
            raise RpcError(INVALID_PARAMS, f"Invalid params: {error}") from None
        return handler.function(arguments, call)

    def _settle(self, outcome: object, request_id: RequestId) -> None:
        self._answering -= 1
        if isinstance(outcome, Failure):
            self._fail(outcome, request_id)
        else:
            self._answer(outcome, request_id)

    def _answer(self, result: object, request_id: RequestId) -> None:
        parts = json.encode(request_id), self.success_mark, json.encode(result)
        self.channel.reply(b'{"jsonrpc":"2.0","id":%b,%b"result":%b}' % parts)

    def _fail(self, failure: Failure, request_id: RequestId) -> None:
        self.refuse(request_id, self.error_for(failure))

    def error_for(self, failure: Failure) -> RpcError:
        if isinstance(failure.value, RpcError):
            return failure.value
        if not failure.check(CancelledError):
            log.failure("A request failed", failure)
        return RpcError(INTERNAL_ERROR, "Internal error; the bridge's log has the details")


class ServingPeer(Peer):
    """Our end of a connection that a client opened. What cannot be read gets an error."""

    #: Shared by all, since a cancel may come on another connection than its message.
    _long_request: ClassVar[Latch[None] | None] = None

    def receive(self, message: bytes) -> None:
        if self._long_request:  # It keeps its place.
            self._long_request.fire(None)
        try:
            if not message.isascii():
                json.check_utf8(message)
            json.check_values(message)
        except json.Malformed as error:
            self.unreadable(message, None, RpcError(INVALID_REQUEST, f"Invalid request: {error}"))
        else:
            Peer.receive(self, message)

    def unreadable(self, message: bytes, request_id: RequestId, error: RpcError) -> None:
        self.refuse(request_id, error)

    def _dispatch(self, call: Call, method: str, params: Raw) -> object:
        if len(params) > _LONG_PARAMS_BYTES:
            return self._dispatch_soon(call, method, params)
        return Peer._dispatch(self, call, method, params)

    async def _dispatch_soon(self, call: Call, method: str, params: Raw) -> object:
        """Reading them takes as long again as reading the frame did, so all but later requests go first."""
        ServingPeer._long_request = due = Latch[None]()
        self._clock.callLater(0.001, due.fire, None)
        await due.wait()
        ServingPeer._long_request = None
        result = Peer._dispatch(self, call, method, params)
        del params  # The request may stay open for hours.
        return await result if isawaitable(result) else result
