import importlib
import pkgutil
import sqlite3
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, select
from sqlalchemy.schema import CreateColumn, CreateIndex

from tests.support import scripted_agent
from tests.support.app import App
from tests.support.htbp import Client, allow
from xwbridge.storage import migrations, schema
from xwbridge.storage.database import Database

EARLIER = sorted(path.name[:4] for path in Path(migrations.__file__).parent.glob("versions/0*.py"))[:-1]
#: The first that holds the instance's keys.
WITH_KEYS = "0006"
SAMPLES = {str: "text", bytes: b"\0bytes", int: 7, float: 0.1, bool: True}


@pytest.fixture
def open_at(monkeypatch):
    def open_at(revision, directory, url=""):
        """The database as the release with that revision left it."""
        upgrade = migrations.upgrade
        with monkeypatch.context() as patch:
            patch.setattr(migrations, "upgrade", lambda connection: upgrade(connection, revision))
            patch.setattr("xwbridge.storage.database.latest_txn", lambda connection: 0)
            return Database(None, directory, url)

    return open_at


def tables(connection):
    (found := MetaData()).reflect(connection)
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def fill(connection):
    """A row in each table that has none. Gives every table with its rows."""
    for table in (found := tables(connection)):
        if not connection.execute(select(table)).first():
            connection.execute(table.insert(), {c.name: SAMPLES[c.type.python_type] for c in table.columns})
    return contents(connection, found)


def contents(connection, which):
    return {table: connection.execute(select(table)).all() for table in which}


def test_each_migration_keeps_every_row_and_together_they_build_the_schema(tmp_path, url, open_at):
    for module in pkgutil.iter_modules(schema.__path__):
        importlib.import_module(f"{schema.__name__}.{module.name}")
    stored = {}
    for revision in [*EARLIER, "head"]:
        database = open_at(revision, tmp_path, url)
        assert database.at_start(contents, stored) == stored
        stored = database.at_start(fill)
        differences = database.at_start(
            lambda c: compare_metadata(MigrationContext.configure(c), schema.metadata)
        )
        database.close()
        assert bool(differences) == (revision != "head"), differences


def definitions(connection):
    """All that the database says of its tables. Comparing metadata would miss an index's condition."""
    found = {}
    for table in tables(connection):
        found[table.name] = {str(CreateColumn(column).compile(connection)) for column in table.columns}
        found[table.name] |= {str(CreateIndex(index).compile(connection)) for index in table.indexes}
        found[table.name].add(tuple(table.primary_key.columns.keys()))
    return found


def test_a_new_database_is_the_same_as_a_migrated_one(request, tmp_path, url, open_at):
    open_at(EARLIER[0], tmp_path / "old", url).close()
    other_url = url and request.getfixturevalue("postgres").new_database()
    migrated, new = Database(None, tmp_path / "old", url), Database(None, tmp_path / "new", other_url)

    assert new.at_start(definitions) == migrated.at_start(definitions)
    assert "sessions" in new.at_start(definitions)
    migrated.close()
    new.close()


def test_a_data_directory_from_an_earlier_migration_opens_whole(start_daemon, tmp_path, open_at):
    daemon = start_daemon(providers={"a": scripted_agent.settings(tmp_path / "agent", "--name", "gemini")})
    admin, thread = Client(daemon), App(daemon).thread("a")
    minted = admin.mint(allow("docs/**"))
    admin.mount("docs", "context", provider="storage")
    admin.call("docs/write", path="a", entry={"content": "kept", "contentType": "text/plain"})
    thread.say("SAY before")
    daemon.stop()

    earlier = open_at(WITH_KEYS, tmp_path / "earlier")
    old_tables = earlier.at_start(tables)
    earlier.close()
    connection = sqlite3.connect(tmp_path / "earlier/xwbridge.db", isolation_level=None)
    connection.execute("ATTACH ? AS new", [str(daemon.data_dir / "xwbridge.db")])
    for table in old_tables:
        columns = ", ".join(f'"{column.name}"' for column in table.columns)
        connection.execute(f"INSERT INTO main.{table.name} SELECT {columns} FROM new.{table.name}")
    connection.close()
    (tmp_path / "earlier/xwbridge.db").replace(daemon.data_dir / "xwbridge.db")

    daemon.start()
    assert minted.call("docs/get", path="a")["content"] == "kept"
    assert thread.call("session.attach")["output"] == "before"
