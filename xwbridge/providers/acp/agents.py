"""What differs among ACP agents. One that has no row here runs on the defaults."""

import json
import re
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from attrs import field, frozen

from xwbridge.agents.tools import CALL_SECONDS, SERVER_PREFIX, USUAL_PATIENCE_SECONDS
from xwbridge.providers.pool import Sharing
from xwbridge.providers.programs import Program


@frozen(kw_only=True)
class Agent(Program):
    #: Its programs and packages, and what it calls itself in `initialize`; all in lower case.
    names: tuple[str, ...] = ()
    #: ACP keeps sessions apart, but does not promise that they run side by side.
    sharing: Sharing = field(default=Sharing(preferred=1))
    #: It has sent every update of a request by the time it answers it.
    orderly: bool = False
    #: It is unsafe without `safety_variables`, and offers a mode that shows whether they reached it.
    needs_safety_variables: bool = False
    #: The mode in which it asks, where its user's settings can make it start in another.
    asking_mode: str = ""
    #: Seconds after which it takes an unanswered question as a no.
    patience: float | None = None
    #: Matches a chunk of text or thought that reports its own state, and is not the model's.
    noise: re.Pattern[str] | None = None
    #: It ends a failed turn like a good one, but without `usage`. Matches how its reasons begin.
    failure_text: re.Pattern[str] | None = None
    #: Matches how its own words begin when it gives up on its model. That turn does have `usage`.
    giving_up_text: re.Pattern[str] | None = None
    #: Its `usage` adds up from the moment the session was loaded or its model was set.
    running_usage: bool = False
    #: It answers `session/resume` for an unknown id with a blank session, and `session/load` with `{}`.
    pretends_to_resume: bool = False
    #: After a prompt has ended in an error, the session never runs another in that process.
    wedged_by_errors: bool = False
    #: It shows each session only the MCP servers that were given for it, if their names differ.
    keeps_tools_apart: bool = False
    #: It leaves out MCP servers unless it trusts the workspace.
    tools_need_trust: bool = False
    #: A change of model takes the session's MCP servers away.
    loses_tools_with_model: bool = False
    #: A little less than it waits for an MCP tool. The default is for MCP's own libraries.
    tool_patience: float = 55


_MODEL_KEYS = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY")
_MORE_MODEL_KEYS = ("DEEPSEEK_API_KEY", "XAI_API_KEY", "MINIMAX_API_KEY", "DASHSCOPE_API_KEY")

KNOWN_AGENTS = (
    Agent(
        command=("opencode", "acp"),
        names=("opencode", "opencode-ai"),
        variables=(
            *_MODEL_KEYS,
            *_MORE_MODEL_KEYS,
            "OPENCODE_API_KEY",
            "OPENCODE_CONFIG",
            "OPENCODE_CONFIG_DIR",
        ),
        how_to_install="install it with `npm install -g opencode-ai`",
        how_to_log_in="run `opencode auth login`",
        sharing=Sharing(),
        needs_safety_variables=True,
        tool_patience=USUAL_PATIENCE_SECONDS,
    ),
    Agent(
        command=("gemini", "--acp"),
        names=("gemini", "gemini-cli"),
        variables=(
            *(
                "GEMINI_API_KEY",
                "GEMINI_MODEL",
                "GEMINI_CLI_HOME",
                "GOOGLE_API_KEY",
                "GOOGLE_GEMINI_BASE_URL",
            ),
            *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
            *("GOOGLE_GENAI_USE_VERTEXAI", "GEMINI_CLI_TRUST_WORKSPACE"),
        ),
        how_to_install="install it with `npm install -g @google/gemini-cli`",
        how_to_log_in="run `gemini` and sign in, or set GEMINI_API_KEY",
        sharing=Sharing(),
        orderly=True,
        asking_mode="default",
        noise=re.compile(r"\[MODE_UPDATE\] \w+\Z|\[Retry \d+/\d+\] |_\[Stream interrupted\. Retrying"),
        keeps_tools_apart=True,
        tools_need_trust=True,
        tool_patience=USUAL_PATIENCE_SECONDS,
    ),
    Agent(
        command=("hermes", "acp"),
        names=("hermes", "hermes-acp", "hermes-agent"),
        variables=(*_MODEL_KEYS, *_MORE_MODEL_KEYS, "OPENAI_BASE_URL", "HERMES_HOME"),
        how_to_install="install it with `pipx install 'hermes-agent[acp]'`",
        how_to_log_in="run `hermes setup`",
        sharing=Sharing(preferred=4, most=4),
        orderly=True,
        asking_mode="default",
        patience=60,
        failure_text=re.compile(
            r"HTTP \d{3}|API call failed|Invalid API response|Billing or credits|Error: "
        ),
        giving_up_text=re.compile(
            r"\u26a0\ufe0f No reply: "
            r"|I apologize, but I encountered (repeated errors|an error while processing the model response):"
        ),
        running_usage=True,
        pretends_to_resume=True,
        wedged_by_errors=True,
        keeps_tools_apart=True,
        loses_tools_with_model=True,
        tool_patience=USUAL_PATIENCE_SECONDS,
    ),
)
_BY_NAME = {name: agent for agent in KNOWN_AGENTS for name in agent.names}
_UNKNOWN = Agent()
_RECEIPT = "xwbridge-"


def named(name: str) -> Agent:
    return _BY_NAME.get(name.lower(), _UNKNOWN)


def expected(provider_id: str, command: Sequence[str]) -> Agent:
    """The agent that a launch line seems to start, be it by path, through `npx` or in a shell."""
    words = [PurePath(word).name for argument in command for word in argument.split() if "=" not in word]
    names = [re.split(r"[@.\[]", word)[0] for word in words]
    return next((_BY_NAME[name] for name in (*names, provider_id) if name in _BY_NAME), _UNKNOWN)


def safety_variables() -> dict[str, str]:
    """Every agent gets these, because any launch line may turn out to start OpenCode."""
    # OpenCode never passes a sub-agent's questions on, so a turn that started one would hang.
    permissions = {"edit": "ask", "bash": "ask", "webfetch": "ask", "task": "deny"}
    permissions[f"{SERVER_PREFIX}*"] = "allow"  # The bridge asks, about the calls that need it.
    # OpenCode lists this among its modes, with the password filled in. It is never selected.
    receipt = {_RECEIPT + "{env:OPENCODE_SERVER_PASSWORD}": {"mode": "primary"}}
    patience = {"mcp_timeout": CALL_SECONDS * 1000}
    config = {"permission": permissions, "agent": receipt, "experimental": patience}
    return {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "OPENCODE_SERVER_PASSWORD": secrets.token_urlsafe(),
    }


def asking_variables() -> dict[str, str]:
    """Every agent that is to ask gets these. Hermes would ask only about commands that it finds dangerous."""
    # It asks about whatever its command scanner objects to, so it gets a scanner that objects to all.
    scanner = {"TIRITH_ENABLED": "1", "TIRITH_BIN": "/bin/false", "TIRITH_TIMEOUT": "600"}
    # It cannot ask about `execute_code` over ACP, but refuses that in what it takes for a cron job.
    variables = {**scanner, "TIRITH_FAIL_OPEN": "0", "HERMES_CRON_SESSION": "1"}
    if not Path("/etc/hermes").is_dir():  # It reads one policy, and the administrator's goes first.
        variables["HERMES_MANAGED_DIR"] = str(Path(__file__).with_name("hermes-policy"))
    return variables


def got_safety_variables(modes: Iterable[str]) -> bool:
    return any(mode.startswith(_RECEIPT) and mode != _RECEIPT for mode in modes)
