"""PostgreSQL, made to behave as SQLite does: one writer at a time, snapshot reads, and any text."""

import re
import time
from typing import Any

import psycopg
from psycopg.abc import Buffer, PQGen
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import NullPool, create_engine

from xwbridge.config import ConfigError

#: The advisory lock that each write holds. It spells "xwbridge".
WRITE_LOCK = 0x7877627269646765

#: The server ends any statement sooner, unless it is frozen. Its kernel would answer keep-alives for ever.
ANSWER_SECONDS, ANSWER_SECONDS_AT_START = 35, 660
#: After a connect has timed out, those that queued behind it fail without trying.
_HOPELESS_SECONDS = 0.5

#: A URL may set these otherwise. They bound the wait for a server that has vanished.
_CONNECTION = {
    "application_name": "xwbridge",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
# A replica that freezes in a write holds up all others, until the idle timeout ends its session.
_SESSION = """
    SET statement_timeout = '30s';
    SET lock_timeout = '15s';
    SET idle_in_transaction_session_timeout = '5s'
"""
_PATIENCE = """
    SET LOCAL statement_timeout = '10min';
    SET LOCAL lock_timeout = '10min';
    SET LOCAL idle_in_transaction_session_timeout = '30s'
"""


class Postgres:
    name = "PostgreSQL"
    errors = psycopg.Error
    # Each statement after the lock sees all that earlier writers committed.
    begin_write = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({WRITE_LOCK})"
    # Replicas that start together wait while the first of them migrates.
    begin_start = begin_write.replace(";", f"; {_PATIENCE};")
    begin_read = "BEGIN ISOLATION LEVEL REPEATABLE READ"

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # Its text quotes the URL.
            raise ConfigError("the database URL is not like postgresql://user:password@host/name") from None
        # libpq ends a password at its first "@", and would name the rest as a host that it cannot find.
        if "@" in str(given.get("host"))[1:]:
            raise ConfigError('write each "@" in the password of the database URL as %40')
        # A "/" ends it too, and what comes before is then taken for a host and a port.
        if not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            raise ConfigError('the port of the database URL is no number; write a "/" in its password as %2F')
        self._options: dict[str, Any] = {**_CONNECTION, **given, "client_encoding": "UTF8"}
        self._hopeless_until = 0.0
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            poolclass=NullPool,
            hide_parameters=True,
            use_native_hstore=False,
        )

    def explain(self, error: Exception) -> tuple[str, str]:
        """For the log, and for a client, who is not to learn the server's address or a row's values."""
        assert isinstance(error, psycopg.Error)
        said = error.diag.message_primary
        return said or str(error).partition("\n")[0], said or "PostgreSQL cannot be reached"

    def _connect(self) -> psycopg.Connection[Any]:
        if time.monotonic() < self._hopeless_until:
            raise psycopg.errors.ConnectionTimeout("connection timeout expired")
        try:
            connection = _Connection.connect(autocommit=True, **self._options)
        except psycopg.errors.ConnectionTimeout:
            self._hopeless_until = time.monotonic() + _HOPELESS_SECONDS
            raise
        connection.execute(_SESSION)
        connection.adapters.register_dumper(str, _TextDumper)
        for kind in ("text", "varchar"):
            connection.adapters.register_loader(kind, _TextLoader)
        return connection


class _Connection(psycopg.Connection[Any]):
    """Hangs up on a server that takes longer than `patience` over one statement."""

    patience: float = ANSWER_SECONDS

    def execute(self, query: Any, *args: Any, **options: Any) -> Any:
        self.patience = ANSWER_SECONDS_AT_START if query == Postgres.begin_start else ANSWER_SECONDS
        return super().execute(query, *args, **options)

    def wait(self, gen: PQGen[Any], *args: Any, **options: Any) -> Any:
        return super().wait(self._watched(gen), *args, **options)

    def _watched(self, exchange: PQGen[Any]) -> PQGen[Any]:
        """psycopg resumes this ten times a second, also while the socket is silent."""
        deadline = time.monotonic() + self.patience
        try:
            wanted = next(exchange)
            while time.monotonic() < deadline:
                wanted = exchange.send((yield wanted))
        except StopIteration as done:
            return done.value
        self.pgconn.finish()
        raise psycopg.OperationalError(f"no answer within {self.patience:g} s")


class _TextDumper(Dumper):
    """PostgreSQL's text cannot hold NUL. This escape keeps order and prefixes."""

    def dump(self, obj: str) -> bytes:
        return obj.encode().replace(b"\1", b"\1\3").replace(b"\0", b"\1\2")


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        return str(data, "utf-8").replace("\1\2", "\0").replace("\1\3", "\1")
