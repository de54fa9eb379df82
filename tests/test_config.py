import pytest

from xwbridge import config

GOOD = (
    'public_url = "https://bridge.example.com"\n[providers.gemini]\nprotocol = "acp"\ncommand = ["gemini"]\n'
)
ADAPTER = '[providers.a]\nprotocol = "adapter"\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "x.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return config.load(tmp_path / "x.toml")

    return load


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(GOOD.replace("\n", "\r\n").encode("utf-8-sig")) == load(GOOD)
    assert load(GOOD).providers["gemini"].command == ("gemini",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (GOOD.encode("utf-16"), "UTF-8"),
        ("public_url = ", "Invalid value"),
        ("Public_URL = 1", "Public_URL: unknown key"),
        ('public_url = "bridge.example.com"', "public_url: expected a http or https URL"),
        ('workspace_roots = "/srv"', "workspace_roots: Expected `array`"),
        ('workspace_roots = ["srv"]', "workspace_roots: Expected an absolute path"),
        ('workspace_roots = ["~no-such-user"]', "workspace_roots: Expected an absolute path"),
        ('allowed_origins = ["*"]', "allowed_origins"),
        ("approval_timeout_seconds = inf", "approval_timeout_seconds"),
        ("retention_days = 0", "retention_days"),
        ("[providers]\na = 1", "providers.a: Expected `object`"),
        ("[providers.a]", "providers.a.protocol: this key is required"),
        ('[providers.a]\nprotocol = "ACP"', "providers.a.protocol: expected one of codex, acp"),
        (ADAPTER, "providers.a.command: give either"),
        (ADAPTER + 'url = "ws://host:port"', "providers.a.url"),
        (ADAPTER + 'url = "ws://agent.example.com/acp"', "providers.a.url: this would expose the token"),
        ('[providers.a]\nprotocol = "openclaw"\nurl = "ws://h"\ndelegate = true', "providers.a.delegate"),
        ('[agent_tools]\nurl = "http://host:1"', "agent_tools.url: it must lead to a fixed `port`"),
        ('[agent_tools]\ninterface = "172.17.0.1"', "agent_tools.url: this would expose"),
        ('[agent_tools]\ninterface = "eth0"', "agent_tools.interface"),
        (GOOD.replace(".gemini", ".My_Agent"), "providers.My_Agent: an id holds"),
        (GOOD + 'pass_env = ["BRIDGE_AUTH_TOKEN"]', "providers.gemini.pass_env"),
    ],
)
def test_a_fault_names_the_file_and_the_key(load, content, cause):
    with pytest.raises(config.ConfigError, match=r"x\.toml: ") as error:
        load(content)
    assert cause in str(error.value)


def test_a_providers_token_is_trimmed_and_must_be_one_line(load, monkeypatch):
    content = ADAPTER + 'url = "ws://127.0.0.1:1"\ntoken_env = "TOKEN"'
    monkeypatch.setenv("TOKEN", "\ufeffabc\r\n")
    assert load(content).providers["a"].token == "abc"
    monkeypatch.setenv("TOKEN", "abc\ndef")
    with pytest.raises(config.ConfigError, match="TOKEN holds a line break"):
        load(content)


def test_plain_text_goes_to_this_machine_or_where_it_is_allowed(load):
    for table in ('url = "ws://[::1]:1"', 'url = "wss://far"', 'url = "ws://far"\nallow_http = true'):
        assert load(ADAPTER + table).providers["a"].url in table
