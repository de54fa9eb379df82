from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from twisted.internet.task import Clock

from tests.support.vault import open_vault
from xwbridge.access.root_key import WrongRootKey
from xwbridge.access.vault import UnfitBackup, restore
from xwbridge.config import ROOT_KEY_VARIABLE, ConfigError
from xwbridge.storage.database import Database


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    return open_vault(Clock(), tmp_path_factory.mktemp("vault"))


@given(st.text(), st.text(max_size=3), st.integers(0, 200), st.integers(0, 2))
def test_a_token_opens_only_unaltered(vault, value, inserted, at, removed):
    token = vault.seal("cursor", value)
    altered = token[:at] + inserted + token[at + removed :]
    assert vault.unseal("cursor", altered, str) == (value if altered == token else None)


def test_a_token_is_bound_to_its_purpose_instance_and_time(vault, tmp_path):
    clock = Clock()
    token = open_vault(clock, tmp_path).seal("ref", "a/b", 900)
    restarted = open_vault(clock, tmp_path)
    assert restarted.unseal("ref", token, str) == "a/b"
    assert restarted.unseal("state", token, str) is None
    assert vault.unseal("ref", token, str) is None
    clock.advance(900)
    assert restarted.unseal("ref", token, str) is None


def test_the_root_key_may_move_from_its_file_to_the_variable(tmp_path, monkeypatch):
    token = open_vault(Clock(), tmp_path).seal("ref", "a/b")
    file = tmp_path / "root-key"
    assert file.stat().st_mode & 0o777 == 0o600
    for text, error in (("short", ConfigError), ("x" * 32, WrongRootKey)):
        monkeypatch.setenv(ROOT_KEY_VARIABLE, text)
        with pytest.raises(error, match=ROOT_KEY_VARIABLE):
            open_vault(Clock(), tmp_path)
    monkeypatch.setenv(ROOT_KEY_VARIABLE, file.read_text())
    file.unlink()
    assert open_vault(Clock(), tmp_path).unseal("ref", token, str) == "a/b"


def test_a_backup_replaces_a_lost_root_key(vault, tmp_path):
    before = open_vault(Clock(), tmp_path)
    sealed, backup = before.encryption.encrypt("row", b"secret"), before.backup()
    (tmp_path / "root-key").unlink()
    with closing(Database(Clock(), tmp_path)) as database:
        with pytest.raises(UnfitBackup, match="another instance"):
            restore(database, tmp_path, vault.backup())
        with pytest.raises(UnfitBackup, match="lacks"):
            restore(database, tmp_path, replace(backup, keyring=vault.backup().keyring))
    with pytest.raises(WrongRootKey):
        open_vault(Clock(), tmp_path)
    assert not (tmp_path / "root-key").exists()
    with closing(Database(Clock(), tmp_path)) as database:
        restore(database, tmp_path, backup)
    assert open_vault(Clock(), tmp_path).encryption.decrypt("row", sealed) == b"secret"
