"""The two ends of the channel that carries one client's requests to another replica.

It opens with who the client is, and then carries the app's protocol. It lasts as long as the client's
connection, since events may follow an answer.

The relay never stops reading, since other clients wait for its receipts. To go at the client's pace,
the owner asks it for room instead.
"""

from functools import partial
from typing import Any

from msgspec import Raw, Struct

from xwbridge.agents.order import Place
from xwbridge.app.peer import EXECUTION_FAILED, AppPeer
from xwbridge.app.visitor import Visitor
from xwbridge.observe import audit
from xwbridge.wire import json
from xwbridge.wire.channel import Channel, Disconnected, ignore
from xwbridge.wire.jsonrpc import Handlers, Peer, RpcError, notification
from xwbridge.wire.waiting import Latch

#: It follows each request through the other replica's line, so its answer says that an owner has that one.
RECEIPT, _RECEIPT_SECONDS = "receipt", 5
#: The owner sends it after each window, and gets it back once the client has taken that.
_ROOM = notification("room", {})
_WINDOW_BYTES = 256 << 10
_LOST = "The replica that ran this went away. Attach, or repeat it with the same `clientRequestId`."


class Receipt(Struct):
    session_id: str


class _Opening(Struct):
    """The first replica closes the channel if the visitor's key changes."""

    visitor: Visitor
    notifies: bool


class Relay(Peer):
    """The end on the client's replica."""

    def __init__(self, clock: Any, channel: Channel, client: AppPeer) -> None:
        super().__init__(clock, channel)
        #: It takes no more requests.
        self.ending: Latch[str] = Latch()
        self._client = client.channel
        self._unreceipted = 0
        channel.closed.listen(self.ending.fire)
        channel.send(json.encode(_Opening(Visitor.of(client.key, client.base_url()), self._client.notifies)))

    async def forward(self, method: str, params: Raw, place: Place) -> Raw:
        # The owner bounds a turn's time, and the channel closes if the owner is lost.
        answer = self.call(method, params, Raw, None)
        self._unreceipted += 1
        self.call(RECEIPT, Receipt(place.name[1]), Raw, _RECEIPT_SECONDS).addBoth(self._on_receipt, place)
        try:
            return await answer
        except Disconnected:
            raise RpcError(EXECUTION_FAILED, _LOST, {"code": "REPLICA_LOST"}) from None

    def close_with_client(self) -> None:
        self._client.closed.listen(self._hang_up)
        self.channel.closed.listen(self._forget_client)

    def on_notification(self, method: str, params: Raw) -> None:
        message = notification(method, params)
        if message == _ROOM:
            self._client.when_writable().addCallback(lambda _: self.channel.send(_ROOM))
        else:
            self._client.send(message)

    def _on_receipt(self, outcome: object, place: Place) -> None:
        self._unreceipted -= 1
        place.leave()
        self.close_with_client()

    def _hang_up(self, reason: str) -> None:
        if not self._unreceipted:
            self.ending.fire(reason)
            self.channel.close()

    def _forget_client(self, reason: str) -> None:
        self._client.closed.ignore(self._hang_up)


def serve(clock: Any, methods: Handlers, link: Channel) -> None:
    """Be the owner's end."""

    def greet(message: bytes) -> None:
        opening = json.decode(message, _Opening)
        visitor, client = opening.visitor, _DistantClient(link, opening.notifies)
        peer = AppPeer(clock, methods, client, visitor.key(), lambda: visitor.base_url)
        client.receiver = ignore  # It refers back to the peer, and a cycle would outlive the link.

        def receive(message: bytes) -> None:
            if message == _ROOM:
                client.on_room()
            else:
                peer.receive(message)

        link.receiver = partial(audit.on_behalf_of, visitor.request_id, receive)

    link.receiver = greet


class _DistantClient(Channel):
    """Congested while a second window has gone out and the client has not taken the first."""

    def __init__(self, link: Channel, notifies: bool) -> None:
        super().__init__()
        self._link, self.closed, self.notifies = link, link.closed, notifies
        self._sent_since_asking = 0
        self._is_asking = False

    def send(self, message: bytes) -> None:
        self._link.send(message)
        self._sent_since_asking += len(message)
        if self._sent_since_asking >= _WINDOW_BYTES:
            self._end_window()

    def close(self) -> None:
        self._link.close()

    def on_room(self) -> None:
        self._is_asking = False
        if self.congested:
            self._end_window()
            self.resumeProducing()

    def _end_window(self) -> None:
        if self._is_asking:
            self.pauseProducing()
        else:
            self._is_asking, self._sent_since_asking = True, 0
            self._link.send(_ROOM)
