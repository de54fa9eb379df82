import os
import stat

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from tests.support.tree import InlineDatabase
from xwbridge.access.keys import Keyring
from xwbridge.access.scopes import Scope
from xwbridge.config import ADMIN_KEY_VARIABLE, APP_KEY_VARIABLE, ConfigError
from xwbridge.wire.shapes import timestamp

WIDE = (Scope("tools/**", ("read", "call")),)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def start(clock, tmp_path, monkeypatch):
    """Each call is one start of the daemon, with these values in its two variables."""
    database = InlineDatabase(clock, tmp_path)

    def start(app="app-1", admin="admin-1"):
        monkeypatch.setenv(APP_KEY_VARIABLE, app)
        monkeypatch.setenv(ADMIN_KEY_VARIABLE, admin)
        return Keyring(clock, database, tmp_path)

    yield start
    database.close()


def done(work):
    return Deferred.fromCoroutine(work).result


def test_the_app_reaches_agents_and_the_gateway_only(start):
    app = start().authenticate(b"app-1")
    assert app.owner == "app"
    assert app.may("call", "agents/codex")
    assert app.may("call", "gateway/control")
    assert not app.may("read", "system/sk")


def test_unset_variables_give_owner_only_files_that_last(start):
    keyring = start("", " ")
    for path, secret in zip(keyring.files.values(), keyring.root_secrets, strict=True):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert path.read_text().strip() == secret
        assert start("", "").authenticate(secret.encode())


@pytest.mark.parametrize("saved", ["key-1\n", "\ufeffkey-1\r\n", " key-1\u00a0"])
def test_a_key_is_read_as_people_save_it(start, tmp_path, saved):
    assert start(app=saved).authenticate(b"key-1")
    (tmp_path / "app-token").write_bytes(saved.encode())
    assert start(app="").authenticate(b"key-1")


@pytest.mark.parametrize("saved", [b"Bearer key-1", b"wrapped by\nbase64", "key-1".encode("utf-16")])
def test_a_key_that_no_client_could_send_stops_the_start(start, tmp_path, saved):
    (tmp_path / "app-token").write_bytes(saved)
    with pytest.raises(ConfigError, match="app-token must hold the key alone"):
        start(app="")
    with pytest.raises(ConfigError, match=f"{ADMIN_KEY_VARIABLE} must hold the key alone"):
        start(app="app-1", admin=os.fsdecode(saved.replace(b"\0", b"")))


def test_a_widened_app_key_stays_so_over_restart_and_rotation(start):
    keyring = start()
    id = keyring.authenticate(b"app-1").id
    done(keyring.update(id, scopes=WIDE))
    assert start().authenticate(b"app-1").may("call", "tools/a")
    rotated = start(app="app-2")
    assert rotated.authenticate(b"app-1") is None
    assert rotated.authenticate(b"app-2").may("call", "tools/a")
    assert rotated.authenticate(b"app-2").id == id


@pytest.mark.parametrize(
    "revoke", [lambda ring, id: ring.delete(id), lambda ring, id: ring.update(id, disabled=True)]
)
def test_a_revoked_root_key_stays_dead_until_its_variable_changes(start, revoke):
    keyring = start()
    done(revoke(keyring, keyring.authenticate(b"admin-1").id))
    assert start().authenticate(b"admin-1") is None
    assert start(admin="admin-2").authenticate(b"admin-2").may("admin", "system/sk")


def test_swapping_the_two_variables_swaps_the_keys(start):
    start()
    swapped = start(app="admin-1", admin="app-1")
    assert swapped.authenticate(b"admin-1").owner == "app"
    assert swapped.authenticate(b"app-1").owner == "user:admin"


def test_one_value_for_both_variables_is_refused(start):
    with pytest.raises(ConfigError, match="must differ"):
        start("same", "same")


def test_expiry_ends_a_key_and_tells_its_sockets(start, clock):
    keyring = start()
    _, secret = done(keyring.create("user:ann", WIDE, expires_at=timestamp(60)))
    changed = keyring.when_changed(keyring.authenticate(secret.encode()))
    clock.advance(59)
    assert not changed.fired
    clock.advance(1)
    assert changed.fired
    assert keyring.authenticate(secret.encode()) is None


def test_new_rights_end_open_sockets_but_a_new_description_does_not(start):
    keyring = start()
    key = keyring.authenticate(b"app-1")
    changed = keyring.when_changed(key)
    done(keyring.update(key.id, description="phone"))
    assert not changed.fired
    done(keyring.update(key.id, scopes=()))
    assert changed.fired
    assert keyring.when_changed(key).fired
