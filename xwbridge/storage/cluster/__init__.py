"""What a daemon needs in order to be one replica among several: owners, news and channels."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection
from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from xwbridge.storage.database import StorageFailure
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.waiting import Latch

log = Logger()


class Deposed(StorageFailure):
    """The other replicas took this one for dead, and may own what it owned."""


class Cluster(Service):
    """The embedded daemon's cluster of one, which owns everything. `replica.Replica` is the shared kind.

    There, whatever is awaited may raise `StorageFailure`.
    """

    #: New at each start of a replica.
    id = "embedded"
    shared = False
    #: New files go to this daemon's own disk, where no other replica could read them. Set before the start.
    has_local_files = False

    def __init__(self) -> None:
        #: Fires if this replica loses its lease. It must then start afresh.
        self.deposed: Latch[None] = Latch()
        #: Who takes each kind of channel that other replicas dial.
        self.acceptors: dict[str, Callable[[Channel], object]] = {}
        #: For `/readyz`, by name. Each fails if what it stands for does not work.
        self.probes: dict[str, Callable[[], Deferred[Any]]] = {}
        self._subscribers: dict[str, list[Callable[[], object]]] = {}

    async def claim(self, name: str) -> str:
        """The id of the replica that owns `name`, which becomes ours if nobody has it.

        A replica that has died keeps its names until its lease runs out.
        """
        return self.id

    async def owner(self, name: str) -> str | None:
        return self.id

    async def seize(self, name: str) -> None:
        """Make `name` ours, whoever has it. The former owner is not told."""

    def release(self, name: str) -> None:
        """Give `name` up if it is ours, after the writes that were already submitted."""

    def on_replica_lost(self, callback: Callable[[], object]) -> None:
        """`callback` hears when a replica has stopped or been declared dead, and its names are free."""

    def fence(self, connection: Connection) -> None:
        """Within a write: raise `Deposed` unless our lease stands. It then stands until the commit."""

    def serve(self, kind: str, accept: Callable[[Channel], object]) -> None:
        self.acceptors[kind] = accept

    async def dial(self, replica_id: str, kind: str) -> Channel:
        """Raises `Disconnected`. Set the channel's `receiver` before awaiting anything else.

        The channel closes if that replica is lost.
        """
        raise Disconnected("there is no other replica")

    def announce(self, topic: str) -> None:
        """Tell the subscribers on every replica, this one included. Repeats may be merged."""
        self._tell(topic)

    def subscribe(self, topic: str, callback: Callable[[], object]) -> None:
        """For the daemon's life. `callback` may also be called when nothing was announced."""
        self._subscribers.setdefault(topic, []).append(callback)

    def _tell(self, topic: str) -> None:
        for callback in self._subscribers.get(topic, ()):
            with log.failuresHandled("A subscriber to {topic} failed", topic=topic):
                callback()
