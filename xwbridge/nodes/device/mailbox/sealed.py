"""The encrypted columns of operations, as a key rotation sees them."""

from collections import Counter

from sqlalchemy import Connection, func, select, union_all

from xwbridge.access.rings import KEY_ID_LENGTH, Ring
from xwbridge.storage.database import Database
from xwbridge.storage.schema.devices import operations

#: Few enough that other writes hardly wait.
BATCH = 32

_COLUMNS = (operations.c.fingerprint, operations.c.arguments, operations.c.outcome)
_KEY_IDS = union_all(
    *(select(func.substr(each, 1, KEY_ID_LENGTH).label("id")).where(each.is_not(None)) for each in _COLUMNS)
).subquery()
_COUNT = select(_KEY_IDS.c.id, func.count()).group_by(_KEY_IDS.c.id)


def context(operation_id: str, column: str) -> str:
    return f"operation {operation_id} {column}"


class SealedOperations:
    def __init__(self, database: Database, ring: Ring) -> None:
        self._database, self._ring = database, ring

    async def references(self) -> Counter[str]:
        rows = await self._database.read(lambda connection: connection.execute(_COUNT).all())
        return Counter({bytes(id).decode(errors="replace"): count for id, count in rows})

    async def renew(self) -> int:
        changed, after = 0, ""
        while True:
            count, after = await self._database.write(self._renew_txn, after)
            changed += count
            if not after:
                return changed

    def _renew_txn(self, connection: Connection, after: str) -> tuple[int, str]:
        """How many values changed, and the last id seen, which is empty at the end."""
        query = select(operations.c.id, *_COLUMNS).where(operations.c.id > after)
        rows, changed = connection.execute(query.order_by(operations.c.id).limit(BATCH)).all(), 0
        for id, *values in rows:
            for column, old in zip(_COLUMNS, values, strict=True):
                if old and not self._ring.is_current(old):
                    new = self._ring.renewed(context(id, column.name), old)
                    # Unless the operation has ended meanwhile, which clears its arguments.
                    unchanged = operations.update().where(operations.c.id == id, column == old)
                    changed += connection.execute(unchanged.values({column: new})).rowcount
        return changed, rows[-1].id if rows else ""
