"""The four real agents, set up to run offline on the scripted model.

    with Model(tmp_path) as model:
        Daemon(directory, providers={"hermes": HERMES.settings(tmp_path, model.url)})

An agent's prompts, such as `HERMES.run("ls")`, are directives for that model.
"""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support import PROGRAMS
from tests.support.daemon import to_toml
from tests.support.frames import Recording
from tests.support.scripted_model import Server

_NODE = "node-agents/node_modules/.bin"
_NO_CLOUD_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "METADATA_SERVER_DETECTION": "none"}


class Model:
    """The scripted model, on a thread of the test's own process."""

    def __init__(self, directory):
        self._log = directory / "model.jsonl"
        self._server = Server(0, self._log)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def requests(self, containing):
        """The bodies of the requests so far that hold this text."""
        lines = self._log.read_text().split("\n")[:-1]
        return [json.loads(line)["body"] for line in lines if containing in line]


def tool(name, **arguments):
    return f"TOOL {name} {json.dumps(arguments, default=str)}"


@dataclass(frozen=True)
class RealAgent:
    id: str
    program: str
    arguments: tuple[str, ...]
    #: From the model's URL: the files under HOME.
    files: Callable[[str], dict[str, str]]
    #: From a shell command: a prompt that runs it.
    run: Callable[[str], str]
    #: From a path, which may be relative to the workspace, and a line of text: a prompt that writes it.
    write: Callable[[str, str], str]
    #: From a shell command: a prompt that runs it only with approval.
    ask_to_run: Callable[[str], str]
    #: `{url}` stands for the model's.
    variables: dict[str, str] = field(default_factory=dict)
    protocol: str = "acp"

    def home(self, directory):
        return Path(directory) / f"{self.id}-home"

    def recording(self, directory):
        return Recording(self.protocol, Path(directory) / f"{self.id}-frames")

    def command(self, directory, model_url):
        """Writes the agent's configuration into a scratch HOME under `directory`."""
        program = (PROGRAMS / self.program).resolve()
        assert program.exists(), f"{self.id} is not installed: run its script in tests/programs"
        home = self.home(directory)
        for name, content in self.files(model_url).items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(content)
        variables = {name: value.format(url=model_url) for name, value in self.variables.items()}
        variables |= {"HOME": home, **_NO_CLOUD_METADATA}
        return [
            "env",
            *(f"{name}={value}" for name, value in variables.items()),
            str(program),
            *self.arguments,
        ]

    def settings(self, directory, model_url, **others):
        """The agent's table in the daemon's `providers`. What it is sent is checked when the module ends."""
        command = self.recording(directory).around(self.command(directory, model_url))
        return {"protocol": self.protocol, "command": command, **others}


def _codex_files(url):
    provider = {"name": "Scripted", "base_url": f"{url}/v1", "wire_api": "responses"}
    config = {
        "model": "scripted",
        "model_provider": "scripted",
        "model_providers": {"scripted": {**provider, "request_max_retries": 0, "stream_max_retries": 0}},
        "check_for_update_on_startup": False,
        "web_search": "disabled",
        "analytics": {"enabled": False},
        "feedback": {"enabled": False},
        "features": {"apps": False, "plugins": False, "daemon_updates": False},
    }
    return {".codex/config.toml": to_toml(config)}


def _opencode_files(url):
    model = {
        "modalities": {"input": ["text", "image"], "output": ["text"]},
        "limit": {"context": 200_000, "output": 8000},
        "reasoning": True,
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "scripted"},
        "models": {"scripted": model, "scripted-alt": {}},
    }
    config = {
        "autoupdate": False,
        "share": "disabled",
        "enabled_providers": ["scripted"],
        "model": "scripted/scripted",
        "agent": {"title": {"disable": True}},
        "provider": {"scripted": provider},
    }
    return {".config/opencode/opencode.json": json.dumps(config)}


def _gemini_files(url):
    config = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 1},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "scripted"},
    }
    return {".gemini/settings.json": json.dumps(config)}


def _hermes_files(url):
    model = {"provider": "custom", "default": "scripted", "base_url": f"{url}/v1", "api_key": "scripted"}
    config = {
        "model": {**model, "context_length": 200_000, "supports_vision": True},
        "model_catalog": {"enabled": False},
        "agent": {"api_max_retries": 1},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "auxiliary": {"title_generation": {"enabled": False}},
    }
    return {".hermes/config.yaml": json.dumps(config)}


CODEX = RealAgent(
    id="codex",
    protocol="codex",
    program=f"{_NODE}/codex",
    arguments=("app-server",),
    files=_codex_files,
    run=lambda command: tool("exec_command", cmd=command),
    write=lambda path, line: tool(
        "exec_command",
        cmd=f"apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch\nEOF",
    ),
    ask_to_run=lambda command: tool(
        "exec_command", cmd=command, sandbox_permissions="require_escalated", justification="Needed"
    ),
)
OPENCODE = RealAgent(
    id="opencode",
    program=f"{_NODE}/opencode",
    arguments=("acp",),
    files=_opencode_files,
    variables={
        "npm_config_offline": "true",
        **{
            f"OPENCODE_DISABLE_{feature}": "1"
            for feature in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
        },
    },
    run=lambda command: tool("bash", command=command),
    write=lambda path, line: tool("write", filePath=path, content=f"{line}\n"),
    ask_to_run=lambda command: tool("bash", command=command),
)
GEMINI = RealAgent(
    id="gemini",
    program=f"{_NODE}/gemini",
    arguments=("--acp",),
    files=_gemini_files,
    variables={"GEMINI_API_KEY": "scripted", "GOOGLE_GEMINI_BASE_URL": "{url}"},
    run=lambda command: tool("run_shell_command", command=command),
    write=lambda path, line: tool("write_file", file_path=path, content=f"{line}\n"),
    ask_to_run=lambda command: tool("run_shell_command", command=command),
)
HERMES = RealAgent(
    id="hermes",
    program="hermes/bin/hermes",
    arguments=("acp",),
    files=_hermes_files,
    variables={"HERMES_DISABLE_LAZY_INSTALLS": "1"},
    run=lambda command: tool("terminal", command=command),
    write=lambda path, line: tool("write_file", path=path, content=f"{line}\n"),
    ask_to_run=lambda command: tool("terminal", command=command),
)

#: For `parametrize` and a fixture's `params`.
EVERY_AGENT = [
    pytest.param(HERMES, id="hermes"),
    *(pytest.param(agent, id=agent.id, marks=pytest.mark.programs) for agent in (CODEX, OPENCODE, GEMINI)),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with Model(tmp_path_factory.mktemp("model")) as model:
        yield model
