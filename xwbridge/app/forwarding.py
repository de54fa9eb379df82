"""Passes a request to the replica that owns its session, and its updates and answer back.

A client's connection gets a relay of its own to each such replica.
A request holds up later ones for its session, from any client, until the owner has it.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from inspect import isawaitable
from typing import Any

from msgspec import Raw
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from xwbridge.access.keys import Authority, Key
from xwbridge.agents.order import Order
from xwbridge.agents.ownership import Elsewhere
from xwbridge.app.peer import EXECUTION_FAILED, AppPeer, peer_of
from xwbridge.app.relay import RECEIPT, Receipt, Relay, serve
from xwbridge.storage.cluster import Cluster
from xwbridge.storage.news import FRESH_SECONDS
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.jsonrpc import Call, Handler, Handlers, RpcError
from xwbridge.wire.waiting import Latch

#: From a caller's key and the params: within this, what they name is ours. It may raise `Elsewhere`.
Owning = Callable[[Key, Any], AbstractAsyncContextManager[None]]

#: Long enough for a dead replica's lease to run out.
TAKEOVER_SECONDS = 60
_RETRY_SECONDS = 0.5


class Forwarder:
    """For one set of methods, which `kind` names among the replicas. All sets share one `order`."""

    def __init__(self, clock: Any, cluster: Cluster, keyring: Authority, kind: str, order: Order) -> None:
        self._clock, self._cluster, self._keyring = clock, cluster, keyring
        self._kind, self._order = kind, order
        receipt = Handler(Receipt, lambda params, call: None)
        self._methods = {RECEIPT: self._guarded(RECEIPT, receipt, lambda key, params: nullcontext())}
        #: Each fires with a `Relay`, or with why there is none. A client's requests share one dial.
        self._relays: dict[tuple[AppPeer, str], Latch[Any]] = {}
        cluster.serve(kind, partial(serve, clock, self._methods))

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

    async def _reach(self, client: AppPeer, replica: str, began: float) -> Relay | None:
        """None if the replica did not answer, or the request may not go on by the time it does."""
        if (dialled := self._relays.get((client, replica))) is None:
            dialled = self._relays[client, replica] = Latch()
            Deferred.fromCoroutine(self._dial(client, replica)).addBoth(dialled.fire)
        try:
            relay: Relay = await dialled.wait()
        except Disconnected:
            return None
        if self._may_act(client, began):
            return relay
        relay.close_with_client()
        return None

    async def _dial(self, client: AppPeer, replica: str) -> Relay:
        try:
            channel = await self._cluster.dial(replica, self._kind)
        except Exception:
            del self._relays[client, replica]
            raise
        relay = Relay(self._clock, channel, client)
        relay.ending.listen(lambda _: self._relays.pop((client, replica)))
        return relay
