"""What an admin and a client see of two daemons on one database."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import eventually
from tests.support.certificates import self_signed
from tests.support.cluster import Replicas, shared_services
from tests.support.daemon import ADMIN_KEY, APP_KEY
from tests.support.htbp import Client, allow, error_of, http_tool, ok
from tests.support.postgres import PASSWORD, Postgres
from tests.support.redis import Redis

pytestmark = pytest.mark.programs


def status(daemon, key):
    return Client(daemon, key).get("~help").status


def checks(daemon):
    reply = daemon.http("GET", "/readyz", key=None)
    assert (reply.status == 200) == reply.json["ready"]
    return {name: check["ok"] for name, check in reply.json["checks"].items()}


def revoke_back_and_forth(first, second):
    for here, there in [(first, second), (second, first)] * 2:
        minted = Client(here).mint(allow("**"))
        assert status(there, minted.key) == 200
        Client(here).call("system/sk/delete", id=minted.key_id)
        assert status(there, minted.key) == 401


def test_replicas_that_start_together_are_one_instance(replicas):
    assert len({daemon.http("GET", "/healthz").json["instanceId"] for daemon in replicas}) == 1
    for daemon in replicas:
        owners = [key["owner"] for key in Client(daemon).call("system/sk/list")["items"]]
        assert (owners.count("app"), owners.count("user:admin")) == (1, 1)
        assert checks(daemon) == {"database": True, "lease": True, "redis": True}


def test_a_change_of_keys_applies_to_the_next_request_on_any_replica(replicas):
    revoke_back_and_forth(*replicas)


def test_a_node_and_its_secret_work_at_once_on_the_other_replica(replicas, upstream):
    first, second = map(Client, replicas)
    first.set_secret("shared", "the-secret")
    tools = [http_tool("echo")]
    first.mount("both/echo", "http", endpoint=upstream.url, tools=tools, authRef="shared")
    second.call("both/echo/echo")
    assert upstream.seen[-1].headers["Authorization"] == "Bearer the-secret"
    second.unmount("both/echo")
    assert first.get("both/~help").status == 404


def test_changes_that_race_on_two_replicas_are_each_decided_on_the_others_outcome(replicas):
    admin = Client(replicas[0])
    admin.mount("voted", "directory")
    entry = ok(admin.post("voted/~feedback", {"title": "A tip", "detail": "Its detail"}))["id"]
    keys = [admin.mint(allow("**"), owner=f"user:{number}").key for number in range(12)]
    voters = [Client(replicas[number % 2], key) for number, key in enumerate(keys)]
    with ThreadPoolExecutor(len(voters)) as pool:
        list(pool.map(lambda voter: ok(voter.post(f"voted/~feedback/{entry}", {"vote": "up"})), voters))
    assert [ok(voter.get(f"voted/~feedback/{entry}"))["score"] for voter in voters[:2]] == [12, 12]


@pytest.mark.parametrize("key", [None, APP_KEY, ADMIN_KEY])
def test_no_key_opens_a_channel_between_replicas(replicas, key):
    assert replicas[0].http("GET", "/~cluster/any/app", key=key).status == 401


def test_a_replica_that_was_frozen_honours_no_key_revoked_meanwhile_and_starts_afresh(replicas):
    first, second = replicas
    minted = Client(first).mint(allow("**"))
    with socket.create_connection(("127.0.0.1", second.port), timeout=60) as waiting:
        second.process.send_signal(signal.SIGSTOP)
        try:
            Client(first).call("system/sk/delete", id=minted.key_id)
            head = f"GET /~help HTTP/1.1\r\nHost: bridge\r\nAuthorization: Bearer {minted.key}\r\n\r\n"
            waiting.sendall(head.encode())
            eventually(lambda: "taken for dead" in first.log, 60)
        finally:
            second.process.send_signal(signal.SIGCONT)
        assert waiting.recv(12) in (b"HTTP/1.1 401", b"HTTP/1.1 503", b"")
    eventually(lambda: second.log.count("Listening on") == 2, 60)
    revoke_back_and_forth(first, second)


def test_outages_of_redis_and_postgresql_are_reported_and_pass(tmp_path):
    with (
        Postgres() as postgres,
        Redis(tmp_path / "redis") as redis,
        Replicas(tmp_path, postgres, redis) as both,
    ):
        first, second = both
        redis.stop()
        eventually(lambda: checks(first) == {"database": True, "lease": True, "redis": False})
        revoke_back_and_forth(first, second)
        redis.start()
        eventually(lambda: all(checks(first).values()))

        postgres.stop()
        eventually(lambda: checks(second) == {"database": False, "lease": False, "redis": True})
        refusal = Client(second).get("~help")
        assert (error_of(refusal), refusal.json["retryable"]) == ((503, "unavailable"), True)
        assert second.http("GET", "/livez").status == 200
        time.sleep(first.settings["cluster"]["lease_seconds"])
        postgres.start()
        eventually(lambda: all(checks(first).values()) and all(checks(second).values()))
        revoke_back_and_forth(first, second)
    for daemon in both:
        assert daemon.log.count("Joined as replica") == 1
        assert PASSWORD not in daemon.log


def test_only_a_new_value_replaces_a_root_key(tmp_path, postgres):
    with Replicas(tmp_path, postgres) as (first, second):
        first.env["XWBRIDGE_ADMIN_KEY"] = rotated = "tbk_the-rotated-admin-key"
        first.restart()
        del second.env["BRIDGE_AUTH_TOKEN"]
        second.restart()
        for daemon in (first, second):
            assert [status(daemon, key) for key in (APP_KEY, rotated, ADMIN_KEY)] == [200, 200, 401]
        assert "XWBRIDGE_ADMIN_KEY holds a key that was replaced" in second.log
        assert not (second.data_dir / "app-token").exists()


def test_a_wrong_redis_password_is_reported_and_stops_nothing(start_daemon, postgres, redis):
    env, settings = shared_services(postgres, redis)
    daemon = start_daemon(env=env | {"REDIS_URL": redis.url.replace(":redis-", ":wrong-")}, **settings)
    eventually(lambda: "could not auth" in daemon.log)
    assert checks(daemon)["redis"] is False
    revoke_back_and_forth(daemon, daemon)
    assert "password-for-tests" not in daemon.log


def test_redis_over_tls_needs_a_trusted_certificate(start_daemon, postgres, tmp_path):
    with Redis(tmp_path / "redis", pem := self_signed(tmp_path)) as redis:
        env, settings = shared_services(postgres, redis)
        settings["cluster"]["allow_local_files"] = True
        trusting = start_daemon(env=env | {"SSL_CERT_FILE": str(pem)}, **settings)
        eventually(lambda: checks(trusting)["redis"])
        redis.restart()
        eventually(lambda: checks(trusting)["redis"])

        wary = start_daemon(env=env, **settings)
        eventually(lambda: "certificate" in wary.log)
        assert (checks(wary)["redis"], "could not auth" in wary.log) == (False, False)


def test_without_s3_a_second_daemon_is_refused_while_the_first_lives(start_daemon, postgres):
    env, settings = shared_services(postgres)
    first = start_daemon(env=env, **settings)
    with pytest.raises(AssertionError, match=r"another daemon serves this database.*storage\.s3") as refusal:
        start_daemon(env=env, **settings)
    assert "Traceback" not in str(refusal.value)
    assert status(first, APP_KEY) == 200
    first.stop(signal.SIGKILL)
    assert status(start_daemon(env=env, **settings), APP_KEY) == 200
