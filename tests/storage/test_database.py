"""What a transaction may rely on, whichever the database."""

import os
import signal
import threading
from contextlib import closing

import pytest
from pytest_twisted import ensureDeferred
from sqlalchemy import func, select, text
from twisted.internet import reactor
from twisted.internet.defer import DeferredList, gatherResults
from twisted.internet.task import deferLater

from tests.support import free_port, processes
from tests.support.postgres import PASSWORD, USER, Postgres
from xwbridge.config import ConfigError
from xwbridge.storage import bulk
from xwbridge.storage.database import CommitUnknown, Database, StorageFailure
from xwbridge.storage.schema.devices import sightings

on_postgres = pytest.mark.parametrize(
    "url", [pytest.param("postgres", marks=pytest.mark.programs)], indirect=True
)


@pytest.fixture
def database(tmp_path, url):
    yield (opened := Database(reactor, tmp_path / "data", url))
    opened.close()


def count(connection):
    return connection.scalar(select(func.count()).select_from(sightings))


def add(connection, name=None):
    bulk.insert(connection, sightings, [(name or f"number {count(connection)}", 0.0)])


def cut_off(postgres, url):
    name = url.rpartition("/")[2]
    postgres.execute(
        f"SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = '{name}'"
    )


@ensureDeferred
async def test_any_text_is_kept_and_found(database):
    names = ["a", "a\0", "a\0b", "a\1", "a\1\2", "a\1\3", "a%", "a\\", "\U0010ffff"]
    for name in names:
        await database.write(add, name)
    for name in names:
        query = select(sightings.c.device_id).where(sightings.c.device_id == name)
        assert await database.read(lambda connection, query=query: connection.scalars(query).all()) == [name]


@ensureDeferred
async def test_a_read_sees_one_snapshot(database):
    begun, written = threading.Event(), threading.Event()

    def twice(connection):
        before = count(connection)
        begun.set()
        assert written.wait(30)
        return before, count(connection)

    reading = database.read(twice)
    await database.write(lambda connection: begun.wait(30) and add(connection))
    written.set()
    assert (await reading, await database.read(count)) == ((0, 0), 1)


@ensureDeferred
async def test_a_write_that_fails_leaves_nothing(database):
    with pytest.raises(StorageFailure):
        await database.write(lambda connection: (add(connection), connection.execute(text("SELECT nothing"))))
    assert await database.write(count) == 0


@on_postgres
@ensureDeferred
async def test_replicas_write_one_at_a_time(database, url, tmp_path):
    other = Database(reactor, tmp_path / "other", url)
    await gatherResults([each.write(add) for _ in range(50) for each in (database, other)])
    other.close()
    assert await database.read(count) == 100


@on_postgres
@ensureDeferred
async def test_a_lost_connection_is_replaced_and_a_lost_commit_is_told_apart(database, url, postgres):
    await database.write(add)
    cut_off(postgres, url)
    await database.write(add)
    with pytest.raises(StorageFailure) as before_commit:
        await database.write(lambda connection: (cut_off(postgres, url), add(connection)))
    assert before_commit.type is StorageFailure
    with pytest.raises(CommitUnknown):
        await database.write(lambda connection: (add(connection), cut_off(postgres, url)))
    assert await database.read(count) == 2


@pytest.mark.programs
@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("postgresql://{user}:not-{password}@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql://{user}:{password}@127.0.0.1:{port}/absent", "does not exist"),
        ("postgresql://{user}:{password}@127.0.0.1:{closed}/any", "refused"),
        ("postgresql://{user}:a@{password}@127.0.0.1:{port}/any", "%40"),
        ("postgresql://{user}:a/{password}@127.0.0.1:{port}/any", "%2F"),
        ("postgresql://{user}:%{password}@127.0.0.1:{port}/any", "is not like"),
        ("mysql://{user}:{password}@127.0.0.1:{port}/any", "is not like"),
    ],
)
def test_a_url_that_does_not_work_gives_its_cause_and_no_password(tmp_path, postgres, pattern, cause):
    url = pattern.format(user=USER, password=PASSWORD, port=postgres.port, closed=free_port())
    with pytest.raises(ConfigError, match=cause) as refusal:
        Database(reactor, tmp_path, url)
    assert PASSWORD not in str(refusal.value)


@pytest.mark.programs
@ensureDeferred
async def test_a_frozen_server_fails_all_that_wait_for_it_and_is_used_again_once_it_thaws(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("xwbridge.storage.postgres.ANSWER_SECONDS", 2)
    with Postgres() as server, closing(Database(reactor, tmp_path, server.new_database())) as database:
        await database.write(add)
        family = [server.process.pid, *processes.descendants(server.process.pid)]
        for pid in family:
            os.kill(pid, signal.SIGSTOP)
        try:
            # With a try at connecting for each, these would take ten minutes.
            outcomes = await DeferredList([database.write(add) for _ in range(200)], consumeErrors=True)
        finally:
            for pid in family:
                os.kill(pid, signal.SIGCONT)
        assert {failure.type for _, failure in outcomes} == {StorageFailure}
        await deferLater(reactor, 1)
        await database.write(add)
        assert await database.read(count) == 2
