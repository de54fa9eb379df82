"""`system/maintenance`, on a real daemon with real PostgreSQL and Redis."""

import signal
import sqlite3
from contextlib import closing
from urllib.parse import quote

import psycopg
import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import App
from tests.support.daemon import Daemon
from tests.support.htbp import Client, error_of, ok
from tests.support.operating import complaint, status, through_restarts
from tests.support.postgres import PASSWORD

pytestmark = pytest.mark.programs

ROOT_KEY = {"XWBRIDGE_ROOT_KEY": "a-root-key-that-the-replicas-share"}
NEW_PASSWORD = "a new 'password' with % @ : / \\ é"
CONFLICT, INVALID = (409, "conflict"), (400, "invalid_argument")


def on_postgres(directory, url):
    settings = {"database": {"url_env": "DATABASE_URL"}, "cluster": {"allow_local_files": True}}
    return Daemon(directory, {"DATABASE_URL": url, **ROOT_KEY}, **settings)


def begin(daemon, command, **arguments):
    admin = Client(daemon)
    expected = {"expectedRevision": admin.call("system/maintenance/status")["revision"]}
    if command != "redis":
        expected["expectedInstanceId"] = status(daemon)["instanceId"]
    return admin.post(f"system/maintenance/{command}", expected | arguments)


def outcome(daemon):
    def ended():
        reply = Client(daemon).post("system/maintenance/status")
        return reply.status == 200 and reply.json["journal"]["phase"] != "running" and reply.json

    return through_restarts(ended)


def secret_names(daemon):
    return [each["name"] for each in Client(daemon).call("system/secret/list")["items"]]


def name_of(url):
    return url.rpartition("/")[2]


def wait_for_waiter(postgres, url, event):
    query = f"SELECT 1 FROM pg_stat_activity WHERE datname = '{name_of(url)}' AND wait_event = '{event}'"
    eventually(lambda: postgres.execute(query), 90, pause=0.1)


def on_new_tables(postgres, url, statement):
    """Runs `statement` as a move creates the table `secrets`, inside its transaction."""
    postgres.execute(
        f"""
        CREATE FUNCTION meddle() RETURNS event_trigger LANGUAGE plpgsql AS $outer$ BEGIN
            IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE object_identity = 'public.secrets')
            THEN {statement}; END IF;
        END $outer$;
        CREATE EVENT TRIGGER meddle ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION meddle()
        """,
        url.replace("//bridge:", "//postgres:"),
    )


def with_trigger(postgres, kind, body):
    url = postgres.new_database()
    postgres.execute(f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; END$$", url)
    on_new_tables(postgres, url, f"CREATE {kind} FOR EACH ROW EXECUTE FUNCTION f()")
    return url


def test_an_instance_moves_twice_with_a_turn_running_and_leaves_nothing_writable(tmp_path, postgres):
    first, second = postgres.new_database(), postgres.new_database()
    with Daemon(tmp_path, ROOT_KEY, providers={"a": scripted_agent.settings(tmp_path / "a")}) as daemon:
        admin, thread, process = Client(daemon), App(daemon).thread("a", "odd\1\\N\t线"), daemon.process
        admin.mount("notes", "context", provider="storage")
        admin.call("notes/write", path="a.txt", entry={"contentType": "text/plain", "content": "kept"})
        assert error_of(begin(daemon, "database", databaseUrl=first, expectedRevision=7)) == CONFLICT
        assert error_of(begin(daemon, "database", databaseUrl=first, expectedInstanceId="x")) == CONFLICT
        assert error_of(begin(daemon, "database", databaseUrl=first + "-absent")) == INVALID
        assert error_of(begin(daemon, "rotate_database_credentials", password=NEW_PASSWORD)) == INVALID

        turn = thread.send(f"WAIT {tmp_path / 'gate'}")
        turn.until("delta")
        assert ok(begin(daemon, "database", databaseUrl=first))["journal"]["phase"] == "running"
        (tmp_path / "gate").touch()
        output = turn.result["output"]
        moved = outcome(daemon)
        assert (moved["journal"]["phase"], moved["database"]["name"]) == ("complete", name_of(first))
        assert thread.call("session.attach")["output"] == output
        with closing(sqlite3.connect(daemon.data_dir / "xwbridge.db")) as old, pytest.raises(sqlite3.Error):
            old.execute("DELETE FROM keys")
        assert "pg_dump" in complaint("backup", tmp_path / "backup", "--data-dir", daemon.data_dir, status=2)

        assert thread.say("hello")["success"]
        assert error_of(begin(daemon, "database", databaseUrl=first)) == CONFLICT
        ok(begin(daemon, "database", databaseUrl=second))
        assert outcome(daemon)["database"]["name"] == name_of(second)
        assert len(thread.call("session.get")["turns"]) == 2
        assert admin.call("notes/get", path="a.txt")["content"] == "kept"
        assert (process.poll(), PASSWORD in daemon.log) == (None, False)
    with on_postgres(tmp_path / "late", first) as late:
        assert status(late)["state"] == "recovery"
        eventually(lambda: "has been moved" in late.log)


def test_a_move_that_fails_at_any_point_leaves_the_source_in_service(start_daemon, postgres):
    at_commit = "CONSTRAINT TRIGGER t AFTER INSERT ON secrets INITIALLY DEFERRED"
    altering = with_trigger(postgres, "TRIGGER t BEFORE INSERT ON secrets", "NEW.id := 'x'; RETURN NEW")
    refusing = with_trigger(postgres, at_commit, "RAISE 'no room'")
    hanging = with_trigger(postgres, at_commit, "PERFORM pg_advisory_xact_lock(1); RAISE 'cut off'")
    daemon = start_daemon()
    Client(daemon).set_secret("kept", "value")
    for url, cause in ((altering, "secrets differs"), (refusing, "no room")):
        ok(begin(daemon, "database", databaseUrl=url))
        failed = outcome(daemon)
        assert (failed["journal"]["phase"], failed["database"]["name"]) == ("failed", "xwbridge.db")
        assert cause in failed["journal"]["lastError"]
        assert postgres.execute("SELECT to_regclass('keys')", url) == [(None,)]

    with psycopg.connect(hanging) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(1)")
        ok(begin(daemon, "database", databaseUrl=hanging))
        wait_for_waiter(postgres, hanging, "advisory")
        assert daemon.http("GET", "/readyz", key=None).json["checks"]["maintenance"]["ok"] is False
        assert error_of(Client(daemon).post("system/secret/list")) == (503, "unavailable")
        daemon.stop(signal.SIGKILL)
    assert outcome(daemon.start())["journal"]["phase"] == "failed"
    Client(daemon).set_secret("later", "value")
    assert secret_names(daemon) == ["kept", "later"]


def test_a_crash_during_a_commit_that_goes_through_ends_on_the_new_database(start_daemon, postgres):
    at_commit = "CONSTRAINT TRIGGER t AFTER INSERT ON secrets INITIALLY DEFERRED"
    url = with_trigger(postgres, at_commit, "PERFORM pg_advisory_xact_lock(1); RETURN NEW")
    daemon = start_daemon()
    Client(daemon).set_secret("kept", "value")
    with psycopg.connect(url) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(1)")
        ok(begin(daemon, "database", databaseUrl=url))
        wait_for_waiter(postgres, url, "advisory")
        daemon.stop(signal.SIGKILL)
    assert outcome(daemon.start())["database"]["name"] == name_of(url)
    assert secret_names(daemon) == ["kept"]


def test_nothing_changes_beside_another_replica_and_then_it_outranks_the_file(tmp_path, postgres, redis):
    url, target = postgres.new_database(), postgres.new_database()
    with on_postgres(tmp_path / "a", url) as daemon:
        with on_postgres(tmp_path / "b", url):
            refusals = [
                begin(daemon, "database", databaseUrl=target),
                begin(daemon, "redis", redisUrl=redis.url),
                begin(daemon, "rotate_database_credentials", password=NEW_PASSWORD),
            ]
            assert {(each.status, "Stop them" in each.text) for each in refusals} == {(409, True)}
        ok(begin(daemon, "database", databaseUrl=target))
        assert outcome(daemon)["database"]["name"] == name_of(target)

        assert error_of(begin(daemon, "redis", redisUrl=redis.url.replace("for-tests", "x"))) == INVALID
        for redis_url in (redis.url, None):
            assert ok(begin(daemon, "redis", redisUrl=redis_url))["redisConfigured"] == bool(redis_url)
            checks = through_restarts(lambda: (r := Client(daemon).get("readyz")).status == 200 and r.json)
            assert ("redis" in checks["checks"]) == bool(redis_url)
        assert outcome(daemon)["database"]["name"] == name_of(target)


@pytest.mark.parametrize("crash", [False, True])
def test_the_password_changes_even_across_a_crash(tmp_path, postgres, crash):
    role = f"rotating{crash:d}"
    postgres.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    postgres.execute(f"CREATE DATABASE {role} OWNER {role}")
    url = f"postgresql://{role}:{PASSWORD}@127.0.0.1:{postgres.port}/{role}"
    admin_url = url.replace(f"//{role}:", "//postgres:")
    with on_postgres(tmp_path, url) as daemon:
        if crash:
            with psycopg.connect(admin_url) as holder:
                holder.execute(f"ALTER ROLE {role} CONNECTION LIMIT 99")
                ok(begin(daemon, "rotate_database_credentials", password=NEW_PASSWORD))
                wait_for_waiter(postgres, url, "transactionid")
                daemon.stop(signal.SIGKILL)
                holder.rollback()
            daemon.start()
        else:
            ok(
                begin(
                    daemon, "rotate_database_credentials", password=NEW_PASSWORD, databaseAdminUrl=admin_url
                )
            )
        assert outcome(daemon)["journal"]["phase"] == "complete"
        assert secret_names(daemon) == []
    assert postgres.execute("SELECT 1", url.replace(PASSWORD, quote(NEW_PASSWORD, safe=""))) == [(1,)]
    with pytest.raises(psycopg.OperationalError, match="password"):
        postgres.execute("SELECT 1", url)
    assert "a new" not in daemon.log + postgres.log
    assert "//postgres:" not in (daemon.data_dir / "instance.json").read_text()
