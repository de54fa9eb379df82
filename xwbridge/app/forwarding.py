"""Passes a request to the replica that owns its session, and its updates and answer back.

A client's connection gets a channel of its own to each such replica, which opens with who it is and then
carries the app's protocol. It lasts as long as the connection, since events may follow an answer.

A request holds up later ones for its session, from any client, until the owner has it.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from inspect import isawaitable
from typing import Any

from msgspec import Raw, Struct
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from xwbridge.access.keys import Authority, Key
from xwbridge.agents.order import Order, Place
from xwbridge.agents.ownership import Elsewhere
from xwbridge.app.peer import EXECUTION_FAILED, AppPeer, peer_of
from xwbridge.app.visitor import Visitor
from xwbridge.observe import audit
from xwbridge.storage.cluster import Cluster
from xwbridge.storage.news import FRESH_SECONDS
from xwbridge.wire import json
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.jsonrpc import Call, Handler, Handlers, Peer, RpcError, notification
from xwbridge.wire.stall import SocketChannel
from xwbridge.wire.waiting import Latch

#: From a caller's key and the params: within this, what they name is ours. It may raise `Elsewhere`.
Owning = Callable[[Key, Any], AbstractAsyncContextManager[None]]

#: Long enough for a dead replica's lease to run out.
TAKEOVER_SECONDS = 60
_RETRY_SECONDS = 0.5
#: It follows each request through the other replica's line, so its answer says that an owner has that one.
_RECEIPT, _RECEIPT_SECONDS = "receipt", 5
_LOST = "The replica that ran this went away. Attach, or repeat it with the same `clientRequestId`."


class _Opening(Struct):
    """The first replica closes the channel if the visitor's key changes."""

    visitor: Visitor
    notifies: bool


class _Receipt(Struct):
    session_id: str


class Forwarder:
    """For one set of methods, which `kind` names among the replicas. All sets share one `order`."""

    def __init__(self, clock: Any, cluster: Cluster, keyring: Authority, kind: str, order: Order) -> None:
        self._clock, self._cluster, self._keyring = clock, cluster, keyring
        self._kind, self._order = kind, order
        receipt = Handler(_Receipt, lambda params, call: None)
        self._methods = {_RECEIPT: self._guarded(_RECEIPT, receipt, lambda key, params: nullcontext())}
        #: Each fires with a `_Relay`, or with why there is none. A client's requests share one dial.
        self._relays: dict[tuple[AppPeer, str], Latch[Any]] = {}
        cluster.serve(kind, self._accept)

    def guard(self, handlers: Handlers, owning: Owning) -> Mapping[str, Handler]:
        """The same methods, run wherever `owning` says."""
        if not self._cluster.shared:
            return handlers
        guarded = {method: self._guarded(method, handler, owning) for method, handler in handlers.items()}
        self._methods |= guarded
        return guarded

    def _guarded(self, method: str, handler: Handler, owning: Owning) -> Handler:
        async def run(given: tuple[Raw, Any], call: Call) -> object:
            (raw, params), peer = given, peer_of(call)
            began = self._clock.seconds()
            # An open socket brings requests even while this replica is deposed, or cannot confirm keys.
            await self._cluster.probes["lease"]()
            with await self._order.place((peer.key.owner, getattr(params, "session_id", ""))) as place:
                while self._is_wanted(peer, began):
                    try:
                        async with owning(peer.key, params):
                            if self._may_act(peer, began):
                                place.leave()
                                result = handler.function(params, call)
                                return await result if isawaitable(result) else result
                    except Elsewhere as elsewhere:
                        if relay := await self._reach(peer, elsewhere.replica, began):
                            return await relay.forward(method, raw, place)
                    await deferLater(self._clock, _RETRY_SECONDS)
            raise RpcError(
                EXECUTION_FAILED, "The replica that owns this cannot be reached", {"code": "NOT_SENT"}
            )

        guarded = Handler(Raw, run)
        guarded.read = lambda raw: (raw, handler.read(raw))
        return guarded

    def _is_wanted(self, client: AppPeer, began: float) -> bool:
        """A request outlives its client, but not its key. A visitor's is known good only while connected."""
        in_doubt = client.channel.closed.fired and self._keyring.when_changed(client.key).fired
        patience = FRESH_SECONDS if in_doubt else TAKEOVER_SECONDS
        return bool(self._clock.seconds() - began < patience)

    def _may_act(self, client: AppPeer, began: float) -> bool:
        """Ask after every wait, since this replica may have missed a revocation in it."""
        return self._keyring.confirmed and self._is_wanted(client, began)

    async def _reach(self, client: AppPeer, replica: str, began: float) -> "_Relay | None":
        """None if the replica did not answer, or the request may not go on by the time it does."""
        if (dialled := self._relays.get((client, replica))) is None:
            dialled = self._relays[client, replica] = Latch()
            Deferred.fromCoroutine(self._dial(client, replica)).addBoth(dialled.fire)
        try:
            relay: _Relay = await dialled.wait()
        except Disconnected:
            return None
        if self._may_act(client, began):
            return relay
        relay.close_with_client()
        return None

    async def _dial(self, client: AppPeer, replica: str) -> "_Relay":
        try:
            channel = await self._cluster.dial(replica, self._kind)
        except Exception:
            del self._relays[client, replica]
            raise
        relay = _Relay(self._clock, channel, client)
        relay.ending.listen(lambda _: self._relays.pop((client, replica)))
        return relay

    def _accept(self, channel: Channel) -> None:
        def greet(message: bytes) -> None:
            opening = json.decode(message, _Opening)
            visitor, channel.notifies = opening.visitor, opening.notifies
            peer = AppPeer(self._clock, self._methods, channel, visitor.key(), lambda: visitor.base_url)
            channel.receiver = partial(audit.on_behalf_of, visitor.request_id, peer.receive)

        channel.receiver = greet


class _Relay(Peer):
    def __init__(self, clock: Any, channel: Channel, client: AppPeer) -> None:
        super().__init__(clock, channel)
        #: It takes no more requests.
        self.ending: Latch[str] = Latch()
        self._client = client.channel
        self._paused = False
        self._unreceipted = 0
        channel.closed.listen(self.ending.fire)
        channel.send(json.encode(_Opening(Visitor.of(client.key, client.base_url()), self._client.notifies)))

    async def forward(self, method: str, params: Raw, place: Place) -> Raw:
        # The owner bounds a turn's time, and the channel closes if the owner is lost.
        answer = self.call(method, params, Raw, None)
        self._unreceipted += 1
        self._keep_pace()
        self.call(_RECEIPT, _Receipt(place.name[1]), Raw, _RECEIPT_SECONDS).addBoth(self._on_receipt, place)
        try:
            return await answer
        except Disconnected:
            raise RpcError(EXECUTION_FAILED, _LOST, {"code": "REPLICA_LOST"}) from None

    def close_with_client(self) -> None:
        self._client.closed.listen(self._hang_up)
        self.channel.closed.listen(self._forget_client)

    def on_notification(self, method: str, params: Raw) -> None:
        self._client.send(notification(method, params))
        self._keep_pace()

    def _on_receipt(self, outcome: object, place: Place) -> None:
        self._unreceipted -= 1
        place.leave()
        self.close_with_client()

    def _keep_pace(self, _: object = None) -> None:
        """Stop reading behind a slow client, which the owner then serves from storage.

        Other clients wait for its receipts, so we read on while one is due.
        """
        pauses = self._client.congested and not (self._unreceipted or self._client.closed.fired)
        if pauses == self._paused or not isinstance(self.channel, SocketChannel):
            return
        self._paused = pauses
        if pauses:
            self.channel.transport.pauseProducing()
            self._client.when_writable().addCallback(self._keep_pace)
        else:
            self.channel.transport.resumeProducing()

    def _hang_up(self, reason: str) -> None:
        if not self._unreceipted:
            self.ending.fire(reason)
            self.channel.close()

    def _forget_client(self, reason: str) -> None:
        self._client.closed.ignore(self._hang_up)
