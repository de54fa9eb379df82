import pytest
from hypothesis import given
from hypothesis import strategies as st
from twisted.internet.task import Clock

from xwbridge.access.vault import Vault
from xwbridge.config import ConfigError


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    return Vault(Clock(), tmp_path_factory.mktemp("vault"))


@given(st.text(), st.text(max_size=3), st.integers(0, 200), st.integers(0, 2))
def test_a_token_opens_only_unaltered(vault, value, inserted, at, removed):
    token = vault.seal("cursor", value)
    altered = token[:at] + inserted + token[at + removed :]
    assert vault.unseal("cursor", altered, str) == (value if altered == token else None)


def test_a_token_is_bound_to_its_purpose_instance_and_time(vault, tmp_path):
    clock = Clock()
    token = Vault(clock, tmp_path).seal("ref", "a/b", 900)
    restarted = Vault(clock, tmp_path)
    assert restarted.unseal("ref", token, str) == "a/b"
    assert restarted.unseal("state", token, str) is None
    assert vault.unseal("ref", token, str) is None
    clock.advance(900)
    assert restarted.unseal("ref", token, str) is None


def test_a_damaged_file_stops_the_start_and_is_kept(tmp_path):
    (tmp_path / "vault.json").write_text("{")
    with pytest.raises(ConfigError, match="damaged"):
        Vault(Clock(), tmp_path)
    assert (tmp_path / "vault.json").read_text() == "{"
