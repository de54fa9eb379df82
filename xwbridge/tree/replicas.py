"""Hands a request to the replica that holds what it needs: a device's socket, a search, an OAuth grant.

Between two replicas, `run {method, params}` is answered with an `_Answer`, and `cancel {id}` stops it.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec import Raw
from twisted.internet.defer import CancelledError, Deferred, TimeoutError

from xwbridge.storage.cluster import Cluster
from xwbridge.storage.database import StorageFailure
from xwbridge.tree.errors import ErrorBody, HtbpError, NotDispatched, parse, storage_error, unavailable
from xwbridge.wire import json
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.jsonrpc import TOO_MANY_REQUESTS, Call, Handler, Peer, RequestId, RpcError
from xwbridge.wire.pending import NoAnswer
from xwbridge.wire.shapes import Shape
from xwbridge.wire.waiting import Latch, spawn

T = TypeVar("T")

#: For a connection to the other replica, and room on it.
REACH_SECONDS = 5

_KIND = "tree"


class _Request(Shape, frozen=True):
    method: str
    params: Raw


class _Answer(Shape, frozen=True):
    value: Raw = Raw(b"null")
    error: ErrorBody | None = None
    #: Why it was not dispatched.
    unsent: str | None = None


class _Cancel(Shape, frozen=True):
    id: int


class Replicas:
    def __init__(self, clock: Any, cluster: Cluster) -> None:
        self.cluster, self._clock = cluster, clock
        #: Starts each token and cursor that only this replica can honour.
        self.mark = cluster.id if cluster.shared else ""
        self._offered: dict[str, Callable[[Raw], Awaitable[object]]] = {}
        #: By replica. Each gives None if the dial fails.
        self._peers: dict[str, Latch[Peer | None]] = {}
        self._running: dict[tuple[Channel, RequestId], Deferred[_Answer]] = {}
        cluster.serve(_KIND, self._accept)

    def other_in(self, marked: str) -> str | None:
        """The id of the replica that made a token or cursor, unless that is this one."""
        return None if marked.startswith(self.mark) else marked[: len(self.mark)]

    def offer(self, method: str, shape: type[T], work: Callable[[T], Awaitable[object]]) -> None:
        """Let other replicas `ask` for `work`, which may raise `HtbpError` or `StorageFailure`."""
        self._offered[method] = lambda params: work(parse(params, shape))

    async def ask(self, replica: str, method: str, params: object, seconds: float) -> Raw:
        """Raises what the work raised, or `NotDispatched` if it never began, or else `unavailable`."""
        try:
            peer = await Deferred.fromCoroutine(self._reach(replica)).addTimeout(REACH_SECONDS, self._clock)
        except TimeoutError:
            peer = None
        if peer is None or peer.channel.closed.fired:
            raise NotDispatched("another replica must serve it, and cannot be reached")
        answering, id = peer.call("run", {"method": method, "params": params}, _Answer, seconds), peer.last_id
        try:
            answer = await answering
        except CancelledError:
            peer.notify("cancel", _Cancel(id))
            raise
        except (Disconnected, NoAnswer, RpcError) as error:
            if isinstance(error, RpcError) and error.code == TOO_MANY_REQUESTS:
                raise NotDispatched("another replica must serve it, and is too busy") from None
            raise unavailable("The replica that took the call gave no answer; it may have run") from None
        if answer.unsent:
            raise NotDispatched(answer.unsent)
        if answer.error:
            raise HtbpError(answer.error.code, answer.error.message, retryable=answer.error.retryable)
        return answer.value

    async def _reach(self, replica: str) -> Peer | None:
        if (dialled := self._peers.get(replica)) is None:
            dialled = self._peers[replica] = Latch()
            spawn(self._dial(replica)).addCallback(dialled.fire)
        if peer := await dialled.wait():
            await peer.channel.when_writable()
        return peer

    async def _dial(self, replica: str) -> Peer | None:
        try:
            channel = await self.cluster.dial(replica, _KIND)
        except (Disconnected, StorageFailure):
            del self._peers[replica]
            return None
        channel.closed.listen(lambda _: self._peers.pop(replica))
        return Peer(self._clock, channel)

    def _accept(self, channel: Channel) -> None:
        def cancel(which: _Cancel) -> None:
            if running := self._running.get((channel, which.id)):
                running.cancel()

        Peer(
            self._clock, channel, {"run": Handler(_Request, self._run)}, {"cancel": Handler(_Cancel, cancel)}
        )

    async def _run(self, request: _Request, call: Call) -> _Answer:
        which = call.peer.channel, call.id
        self._running[which] = running = Deferred.fromCoroutine(self._answer(request))
        try:
            return await running
        finally:
            del self._running[which]

    async def _answer(self, request: _Request) -> _Answer:
        try:
            return _Answer(Raw(json.encode(await self._offered[request.method](request.params))))
        except NotDispatched as error:
            return _Answer(unsent=error.why)
        except HtbpError as error:
            return _Answer(error=error.body)
        except StorageFailure as failure:
            return _Answer(error=storage_error(failure).body)
