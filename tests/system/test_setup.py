"""Set-up and recovery, on a real daemon."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import free_port
from tests.support.daemon import ADMIN_KEY, Daemon
from tests.support.htbp import Client, error_of, ok
from tests.support.operating import NewDaemon, complaint, pair, setup, status, wait_until_serving
from tests.support.s3 import BUCKET, KEY_ID, SECRET
from xwbridge.system.pairing import TOKEN_SECONDS, Pairing

DENIED, CONFLICT, INVALID = (403, "permission_denied"), (409, "conflict"), (400, "invalid_argument")


def assert_waits(daemon, state, check):
    assert (status(daemon)["state"], status(daemon)["pairingRequired"]) == (state, True)
    assert ok(daemon.http("GET", "/healthz", key=None))["state"] == state
    assert ok(daemon.http("GET", "/livez", key=None)) == {"live": True}
    readiness = daemon.http("GET", "/readyz", key=None)
    assert (readiness.status, readiness.json["checks"][check]["ok"]) == (503, False)
    assert error_of(Client(daemon).get("~help")) == (503, "unavailable")
    assert daemon.http("POST", "/acp/rpc", {"jsonrpc": "2.0"}).status == 503


def secret_names(daemon):
    return [each["name"] for each in Client(daemon).call("system/secret/list")["items"]]


def test_the_embedded_default_is_ready_and_offers_no_set_up(bridge):
    identity = ok(bridge.http("GET", "/healthz", key=None))["instanceId"]
    assert status(bridge) == {"state": "ready", "instanceId": identity, "pairingRequired": False}
    assert error_of(Client(bridge).post("~setup/configure", {})) == DENIED
    assert "No daemon waits" in complaint("pair", "--data-dir", bridge.data_dir, status=3)


def test_a_token_lasts_an_hour_and_the_next_replaces_it(tmp_path):
    (pairing := Pairing(tmp_path)).invite("setup")
    assert pairing.mode_of(b"", -1) is None
    first, second = (pairing.issue(0, None)[1].encode() for _ in range(2))
    assert [pairing.mode_of(first, 0), pairing.mode_of(second, TOKEN_SECONDS - 1)] == [None, "setup"]
    assert pairing.mode_of(second, TOKEN_SECONDS) is None


@pytest.mark.programs
def test_set_up_takes_the_token_once_and_never_reopens(tmp_path):
    with NewDaemon(tmp_path) as daemon:
        assert_waits(daemon, "setup", "setup")
        assert error_of(setup(daemon, "configure", "")) == DENIED
        token = pair(daemon)
        assert error_of(setup(daemon, "configure", ADMIN_KEY)) == DENIED
        assert error_of(Client(daemon).post("~setup/configure", {})) == DENIED
        assert error_of(setup(daemon, "recover", token)) == DENIED
        assert error_of(setup(daemon, "configure", token, database="x")) == INVALID
        assert error_of(setup(daemon, "configure", token, settings={"maxHops": 99})) == INVALID
        assert setup(daemon, "configure", token, redisUrl="redis://" + "x" * (64 << 10)).status == 413
        defaults = setup(daemon, "defaults", token)
        assert (any(ok(defaults).values()), defaults.headers["Cache-Control"]) == (False, "no-store")

        result = ok(setup(daemon, "configure", token, settings={"maxHops": 2}))
        assert (result["state"], result["baseUrl"]) == ("ready", daemon.url)
        assert Client(daemon, result["adminSk"]).call("system/config/get")["effective"]["maxHops"] == 2
        assert error_of(setup(daemon, "configure", token)) == DENIED
        assert status(daemon.restart())["state"] == "ready"
        assert token not in daemon.log
        assert not [path for path in daemon.data_dir.rglob("*") if path.stat().st_mode & 0o077]


@pytest.mark.programs
def test_a_lost_record_neither_reopens_set_up_nor_hides_a_lost_database(tmp_path):
    with Daemon(tmp_path) as first:
        identity = status(first)["instanceId"]
    (first.data_dir / "instance.json").unlink()
    with NewDaemon(tmp_path) as daemon:
        assert status(daemon) == {"state": "ready", "instanceId": identity, "pairingRequired": False}
    (first.data_dir / "instance.json").unlink()
    (first.data_dir / "xwbridge.db").unlink()
    with first:
        assert_waits(first, "recovery", "database")
    assert not (first.data_dir / "xwbridge.db").exists()


@pytest.mark.programs
def test_set_up_tests_each_service_and_adopts_them_all(tmp_path, postgres, redis, seaweedfs):
    bucket = {
        "endpoint": seaweedfs.endpoint,
        "bucket": BUCKET,
        "accessKeyId": KEY_ID,
        "secretAccessKey": SECRET,
    }
    good = {"databaseUrl": postgres.new_database(), "redisUrl": redis.url, "storage": bucket}
    postgres.execute("CREATE TABLE theirs (id int)", occupied := postgres.new_database())
    with NewDaemon(tmp_path) as daemon:
        token = pair(daemon)
        for bad in (
            {"databaseUrl": good["databaseUrl"].replace("for-tests", "wrong")},
            {"storage": bucket | {"secretAccessKey": "wrong"}},
        ):
            assert error_of(setup(daemon, "configure", token, **good | bad)) == INVALID
        assert error_of(setup(daemon, "configure", token, databaseUrl=occupied)) == CONFLICT
        slow = good | {"redisUrl": f"redis://127.0.0.1:{free_port()}"}
        with ThreadPoolExecutor() as pool:
            replies = pool.map(lambda _: error_of(setup(daemon, "configure", token, **slow)), range(2))
            assert sorted(replies) == [INVALID, CONFLICT]
        assert postgres.execute("SELECT to_regclass('keys')", good["databaseUrl"]) == [(None,)]

        admin = Client(daemon, ok(setup(daemon, "configure", token, **good))["adminSk"])
        wait_until_serving(daemon)
        assert ok(daemon.http("GET", "/readyz", key=None))["checks"].keys() >= {"database", "redis", "s3"}
        assert admin.call("system/maintenance/status")["database"]["port"] == postgres.port
        assert not (daemon.data_dir / "xwbridge.db").exists()
        assert "for-tests" not in daemon.log


@pytest.mark.programs
def test_a_lost_or_damaged_file_means_recovery_until_it_is_back(start_daemon, tmp_path):
    daemon = start_daemon()
    Client(daemon).set_secret("kept", "value")
    identity = status(daemon)["instanceId"]
    daemon.stop()
    file = daemon.data_dir / "xwbridge.db"
    whole = file.read_bytes()
    for damaged in (whole[:-32768] + b"\xff" * 32768, b"", None):
        daemon.stop()
        file.unlink() if damaged is None else file.write_bytes(damaged)
        assert_waits(daemon.start(), "recovery", "database")
        assert status(daemon)["instanceId"] == identity
        assert (file.read_bytes() if file.exists() else None) == damaged
    token = pair(daemon)
    assert error_of(setup(daemon, "configure", token)) == DENIED
    assert "xwbridge restore" in setup(daemon, "recover", token).json["message"]

    (tmp_path / "found").write_bytes(whole)
    (tmp_path / "found").rename(file)
    wait_until_serving(daemon)
    assert secret_names(daemon) == ["kept"]
    assert error_of(setup(daemon, "recover", token)) == DENIED


@pytest.mark.programs
def test_a_key_backup_recovers_from_a_lost_root_key(start_daemon, bridge):
    daemon = start_daemon()
    Client(daemon).set_secret("kept", "value")
    backup, foreign = (Client(each).call("system/keys/backup") for each in (daemon, bridge))
    (daemon.data_dir / "root-key").unlink()
    assert_waits(daemon.restart(), "recovery", "keys")
    token = pair(daemon)
    assert error_of(setup(daemon, "recover", token)) == CONFLICT
    assert error_of(setup(daemon, "recover", token, backup=foreign)) == CONFLICT
    assert ok(setup(daemon, "recover", token, backup=backup)) == {"state": "ready", "baseUrl": daemon.url}
    assert Client(daemon).call("system/keys/backup")["keyring"] == backup["keyring"]


@pytest.mark.programs
def test_a_database_that_is_down_at_the_start_is_waited_for(tmp_path, postgres):
    url = postgres.new_database()
    daemon = Daemon(tmp_path, {"DATABASE_URL": url}, database={"url_env": "DATABASE_URL"})
    name = url.rpartition("/")[2]
    for state in ("installing", "recovery"):
        postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        with daemon:
            assert_waits(daemon, state, "database")
            postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
            wait_until_serving(daemon)
            assert secret_names(daemon) == []


@pytest.mark.programs
def test_recovery_takes_only_the_instances_own_database(tmp_path, postgres):
    url, empty = postgres.new_database(), postgres.new_database()
    with Daemon(tmp_path / "a", {"DATABASE_URL": url}, database={"url_env": "DATABASE_URL"}) as daemon:
        Client(daemon).set_secret("kept", "value")
        backup = Client(daemon).call("system/keys/backup")
        daemon.env["DATABASE_URL"] = empty
        assert_waits(daemon.restart(), "recovery", "database")
        token = pair(daemon)
        assert error_of(setup(daemon, "recover", token, backup=backup)) == CONFLICT
        assert postgres.execute("SELECT to_regclass('keys')", empty) == [(None,)]
        ok(setup(daemon, "recover", token, databaseUrl=url))
        assert secret_names(daemon) == ["kept"]

    shutil.rmtree(daemon.data_dir)
    with NewDaemon(tmp_path / "b") as heir:
        assert error_of(setup(heir, "configure", pair(heir), databaseUrl=url)) == CONFLICT
        ok(setup(heir, "recover", pair(heir, "--recover"), databaseUrl=url, backup=backup))
        assert (status(heir)["instanceId"], secret_names(heir)) == (backup["instanceId"], ["kept"])
