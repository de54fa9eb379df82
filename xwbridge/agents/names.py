"""Tells most new sessions from stored ones without a trip to the database."""

from sqlalchemy import Connection, select

from xwbridge.storage.schema.sessions import sessions

#: An owner and their id for a session.
Name = tuple[str, str]

_SLOTS = 1 << 20


class Names:
    """A fixed table of hashes. As it fills up, it only becomes less sure."""

    def __init__(self) -> None:
        self._taken = bytearray(_SLOTS)
        self._complete = False

    def add(self, name: Name) -> None:
        self._taken[hash(name) % _SLOTS] = 1

    def is_new(self, name: Name) -> bool:
        """False where it cannot tell."""
        return self._complete and not self._taken[hash(name) % _SLOTS]

    def learn_txn(self, connection: Connection) -> None:
        """Only for a database in which nobody else makes sessions."""
        for row in connection.execute(
            select(sessions.c.owner, sessions.c.id).where(sessions.c.id.is_not(None))
        ):
            self.add((row.owner, row.id))
        self._complete = True
