"""Long histories, written straight into a stopped daemon's database: the API would take minutes."""

import contextlib
from collections.abc import Iterator

from sqlalchemy import Connection, create_engine, text

from tests.support import postgres
from tests.support.daemon import Daemon

_NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)"
_DELTA = b'"turnId":"t","seq":1,"type":"delta","delta":"some words of an answer"}'


@contextlib.contextmanager
def stopped(daemon: Daemon) -> Iterator[Connection]:
    """It is started again afterwards."""
    daemon.stop()
    url = daemon.env.get(postgres.URL_VARIABLE, "").replace("postgresql:", "postgresql+psycopg:")
    engine = create_engine(url or f"sqlite:///{daemon.data_dir}/xwbridge.db")
    with engine.begin() as database:
        yield database
        if url:  # As the server would have done while so much was written.
            database.execute(text("ANALYZE"))
    engine.dispose()
    daemon.start()


def lengthen(database: Connection, session_id: str, updates: int) -> None:
    """Add deltas until the session has that many updates."""
    statement = f"""
        INSERT INTO updates {_NUMBERS}
        SELECT key, n, :body FROM sessions, numbers WHERE id = :id ON CONFLICT DO NOTHING"""
    database.execute(text(statement), {"count": updates, "id": session_id, "body": _DELTA})


def multiply(database: Connection, session_id: str, copies: int) -> None:
    """Add idle sessions like that one."""
    statement = f"""
        INSERT INTO sessions {_NUMBERS}
        SELECT last + n, owner, 'copy' || (last + n), 'copy' || (last + n), busy, updated_at, state
        FROM sessions, numbers, (SELECT max(key) AS last FROM sessions) AS keys WHERE id = :id"""
    database.execute(text(statement), {"count": copies, "id": session_id})
