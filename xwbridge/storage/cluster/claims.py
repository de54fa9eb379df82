"""Which replica owns each name. A claim ends with its release or with its replica's lease."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, select
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from xwbridge.storage import bulk
from xwbridge.storage.cluster.leases import fence_txn
from xwbridge.storage.database import Database
from xwbridge.storage.schema.cluster import claims
from xwbridge.storage.workers import Batcher

_Step = tuple[Literal["claim", "seize", "release"], str]

_OWNER = select(claims.c.replica).where(claims.c.name == bindparam("name"))
_NAMED = select(claims).where(claims.c.name.in_(bindparam("names", expanding=True)))
_RELEASE = claims.delete().where(claims.c.name == bindparam("name"), claims.c.replica == bindparam("me"))


class Claims:
    """Steps are committed in groups, in the order of the calls."""

    def __init__(self, clock: Any, database: Database, me: str) -> None:
        self._steps: Batcher[_Step, str] = Batcher(clock, lambda steps: database.write(_steps_txn, me, steps))
        self.lookups: Batcher[str, str | None] = Batcher(
            clock, lambda names: database.read(_look_up_txn, names)
        )
        # Names that are not wanted again, by whether their release has failed or is still under way.
        self._releasing: dict[str, bool] = {}

    def take(self, how: Literal["claim", "seize"], name: str) -> Deferred[str]:
        self._releasing.pop(name, None)
        return self._steps.submit((how, name))

    def release(self, name: str) -> None:
        self._releasing[name] = False
        self._steps.add(("release", name), partial(self._released, name))

    def retry_releases(self) -> None:
        for name in [name for name, failed in self._releasing.items() if failed]:
            self.release(name)

    def _released(self, name: str, outcome: str | Failure) -> None:
        if not isinstance(outcome, Failure):
            self._releasing.pop(name, None)
        elif name in self._releasing:
            self._releasing[name] = True


def owner_txn(connection: Connection, name: str) -> str | None:
    return connection.scalar(_OWNER, {"name": name})


def owners_txn(connection: Connection, prefix: str) -> dict[str, str]:
    rows = connection.execute(select(claims).where(claims.c.name.startswith(prefix, autoescape=True)))
    return {row.name: row.replica for row in rows}


def _look_up_txn(connection: Connection, names: list[str]) -> Sequence[str | None] | None:
    owners = {row.name: row.replica for row in connection.execute(_NAMED, {"names": names})}
    return [owners.get(name) for name in names]


def _steps_txn(connection: Connection, me: str, steps: Sequence[_Step]) -> Sequence[str] | None:
    """For each claim, the owner after it."""
    fence_txn(connection, me)
    owners = []
    for verb, name in steps:
        owner = owner_txn(connection, name) if verb == "claim" else None
        if verb == "release":
            connection.execute(_RELEASE, {"name": name, "me": me})
        elif owner is None:
            bulk.insert(connection, claims, [(name, me)], replace=True)
        owners.append(owner or me)
    return owners
