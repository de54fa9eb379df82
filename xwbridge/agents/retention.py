"""Removes what belongs to closed and long-idle sessions, and nothing else."""

from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Row, delete, select, update
from twisted.application.internet import TimerService
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from xwbridge.agents.artifacts import Artifacts
from xwbridge.agents.ownership import Elsewhere
from xwbridge.agents.records import SessionState
from xwbridge.agents.session import Refused
from xwbridge.agents.sessions import Sessions
from xwbridge.agents.tools import agents_owner
from xwbridge.agents.workspaces import Workspaces
from xwbridge.storage import objects
from xwbridge.storage.backends import Backends
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.schema.sessions import results, sessions, turns, updates
from xwbridge.wire import json
from xwbridge.wire.waiting import spawn

DAY = 86400
#: A closed thread's files stay this long, in case it was archived by mistake.
CLOSED_SECONDS = DAY
SWEEP_SECONDS = 3600
_PAGE = 100
_ROWS_PER_DELETE = 5000

log = Logger()


class Retention(TimerService):
    def __init__(
        self,
        clock: Any,
        days: float,
        database: Database,
        live: Sessions,
        workspaces: Workspaces,
        artifacts: Artifacts,
        backends: Backends,
    ) -> None:
        self._idle_seconds = days * DAY
        super().__init__(min(SWEEP_SECONDS, max(self._idle_seconds, 1)), self._start_sweep)
        self.clock = self._clock = clock
        self._database, self._live, self._workspaces, self._artifacts = database, live, workspaces, artifacts
        self._backends = backends

    def _start_sweep(self) -> Deferred[None]:
        return spawn(self._sweep_unless_storage_fails())

    async def _sweep_unless_storage_fails(self) -> None:
        with suppress(StorageFailure, Refused):
            await self._sweep()

    async def _sweep(self) -> None:
        now = self._clock.seconds()
        cutoffs = now - self._idle_seconds, now - min(CLOSED_SECONDS, self._idle_seconds)
        after = 0
        while self.running and (rows := await self._database.read(_expired_txn, *cutoffs, after)):
            for row in rows:
                try:
                    if self.running and (row.id is None or await self._close_if_untouched(row)):
                        await self._remove(row)
                except (OSError, StorageFailure) as error:
                    log.error("An old session could not be removed: {error}", error=error)
            after = rows[-1].key
        if self.running and self._database.shared:
            await self._remove_strays(cutoffs[0])

    async def _close_if_untouched(self, row: Row[Any]) -> bool:
        with suppress(Elsewhere):
            async with self._live.owning(row.owner, row.id):
                session = await self._live.find(row.owner, row.id)
                turns = json.decode(row.state, SessionState).turns
                if session and (session.key, session.state.turns) == (row.key, turns) and not session.queue:
                    await session.close()
                    return True
        return False

    async def _remove_strays(self, idle_before: float) -> None:
        """Those of sessions that another replica has removed, and it could not reach our disk."""
        for name in await self._workspaces.untouched_since(idle_before):
            if not await self._database.read(_is_shared_txn, 0, name) and not self._live.is_using(name):
                await self._workspaces.remove(name)

    async def _remove(self, row: Row[Any]) -> None:
        """The session's row goes last, so a sweep that is cut off is finished by the next."""
        shared = await self._database.read(_is_shared_txn, row.key, row.workspace)
        if not shared and not self._live.is_using(row.workspace):
            conversations = json.decode(row.state, SessionState).conversations.values()
            await self._workspaces.remove(row.workspace, [each.directory for each in conversations])
        await self._artifacts.remove(row.key)
        while await self._backends.write(objects.delete_some_txn, agents_owner(row.key), _PAGE):
            pass
        while await self._database.write(_delete_some_txn, row.key):
            pass


def _expired_txn(
    connection: Connection, idle_before: float, closed_before: float, after: int
) -> list[Row[Any]]:
    idle = (sessions.c.updated_at < idle_before) & ~sessions.c.busy
    closed = sessions.c.id.is_(None) & (sessions.c.updated_at < closed_before)
    query = (
        select(sessions).where(idle | closed, sessions.c.key > after).order_by(sessions.c.key).limit(_PAGE)
    )
    return list(connection.execute(query))


def _is_shared_txn(connection: Connection, key: int, workspace: str) -> bool:
    others = select(sessions.c.key).where(sessions.c.workspace == workspace, sessions.c.key != key)
    return connection.scalar(others.limit(1)) is not None


def _delete_some_txn(connection: Connection, key: int) -> bool:
    """True while there is more. Small steps keep the one writer free for running turns."""
    oldest = (
        select(updates.c.seq).where(updates.c.session == key).order_by(updates.c.seq).limit(_ROWS_PER_DELETE)
    )
    if connection.execute(
        delete(updates).where(updates.c.session == key, updates.c.seq.in_(oldest))
    ).rowcount:
        return True
    for table in (results, turns):
        connection.execute(delete(table).where(table.c.session == key))
    connection.execute(delete(sessions).where(sessions.c.key == key))
    # Nobody can reach the sessions that its agent delegated to, so they expire now.
    connection.execute(update(sessions).where(sessions.c.owner == agents_owner(key)).values(updated_at=0))
    return False
