"""The transactions behind leases, and the rule for when a replica is dead."""

from collections.abc import Mapping

from attrs import frozen
from sqlalchemy import Connection, bindparam, select, text

from xwbridge.storage import bulk
from xwbridge.storage.cluster import Deposed
from xwbridge.storage.news import post_txn
from xwbridge.storage.schema.cluster import replicas

JOINED, LOST = "replica joined", "replica lost"

_IS_ME = replicas.c.id == bindparam("me")
_STANDS = select(replicas.c.id).where(_IS_ME)
_RENEW = replicas.update().where(_IS_ME).values(beats=replicas.c.beats + 1, position=bindparam("seen"))
# A renewal that a crash forgets does no harm, so a slow disk need not hold it up.
_NO_FLUSH = text("SET LOCAL synchronous_commit = off")


@frozen
class Member:
    id: str
    url: str
    public_key: bytes
    beats: int = 0
    position: int = 0


class Silences:
    """How long each replica has failed to renew, counting only time in which we did renew.

    So neither an outage of the database nor a pause of our own makes the others look dead.
    """

    def __init__(self) -> None:
        self._silent: dict[str, tuple[int, float]] = {}

    def reset(self) -> None:
        self._silent = {}

    def observe(self, members: Mapping[str, Member], elapsed: float, lease: float) -> list[Member]:
        """Those who have now been silent for a whole lease."""
        before, self._silent = self._silent, {}
        for id, member in members.items():
            beats, seconds = before.get(id, (None, 0))
            self._silent[id] = member.beats, seconds + elapsed if beats == member.beats else 0
        return [members[id] for id, (_, seconds) in self._silent.items() if seconds >= lease]


def join_txn(connection: Connection, me: Member) -> int:
    bulk.insert(connection, replicas, [(me.id, me.url, me.public_key, me.beats, me.position)])
    return post_txn(connection, [(JOINED, None)])


def renew_txn(connection: Connection, me: str, position: int) -> dict[str, Member]:
    connection.execute(_NO_FLUSH)
    connection.execute(_RENEW, {"me": me, "seen": position})
    return members_txn(connection)


def members_txn(connection: Connection) -> dict[str, Member]:
    return {row.id: Member(*row) for row in connection.execute(select(replicas))}


def remove_txn(connection: Connection, id: str, beats: int | None = None) -> bool:
    """End a lease, and with it its claims; with `beats`, only if it has not been renewed since."""
    removal = replicas.delete().where(replicas.c.id == id)
    if not connection.execute(
        removal if beats is None else removal.where(replicas.c.beats == beats)
    ).rowcount:
        return False
    post_txn(connection, [(LOST, None)])
    return True


def fence_txn(connection: Connection, me: str) -> None:
    """Ending a lease is a write too, so it cannot happen between this check and the commit."""
    if connection.scalar(_STANDS, {"me": me}) is None:
        raise Deposed("this replica has lost its lease, and is starting afresh")
