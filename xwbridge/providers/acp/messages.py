"""The parts of ACP version 1 that we read. Whatever an agent may leave out or set to null is optional."""

from typing import Any

from msgspec import Struct, field

from xwbridge.wire.jsonrpc import Empty

PROTOCOL_VERSION = 1
AUTH_REQUIRED = -32000


class _Message(Struct, rename="camel"):
    pass


class AgentInfo(_Message):
    name: str = ""


class PromptCapabilities(_Message):
    image: bool = False


class SessionCapabilities(_Message):
    resume: Empty | None = None
    close: Empty | None = None


class McpCapabilities(_Message):
    http: bool = False


class Capabilities(_Message):
    load_session: bool = False
    mcp_capabilities: McpCapabilities = field(default_factory=McpCapabilities)
    prompt_capabilities: PromptCapabilities = field(default_factory=PromptCapabilities)
    session_capabilities: SessionCapabilities = field(default_factory=SessionCapabilities)


class Greeting(_Message):
    protocol_version: int = PROTOCOL_VERSION
    agent_info: AgentInfo | None = None
    agent_capabilities: Capabilities = field(default_factory=Capabilities)


class Choice(_Message):
    """A value, or a group of them."""

    value: str = ""
    options: list["Choice"] = []


class ConfigOption(_Message):
    id: str
    category: str | None = None
    current_value: Any = None
    options: list[Choice] = []

    @property
    def values(self) -> list[str]:
        return [choice.value for group in self.options for choice in group.options or [group]]


class Model(_Message):
    model_id: str


class Models(_Message):
    current_model_id: str = ""
    available_models: list[Model] = []


class Modes(_Message):
    current_mode_id: str = ""


class SessionState(_Message):
    """The answer to opening a session, or to setting one of its options."""

    session_id: str = ""
    models: Models | None = None
    modes: Modes | None = None
    config_options: list[ConfigOption] | None = None


class Block(_Message):
    text: str = ""


class ToolContent(_Message):
    type: str = ""
    content: Block | None = None
    path: str = ""
    old_text: str | None = None
    new_text: str | None = None


class Location(_Message):
    path: str


class Step(_Message):
    content: str
    status: str = ""


class Update(_Message):
    """Every kind of session update in one shape, so that an unknown kind is no error."""

    session_update: str = ""
    content: Block | list[ToolContent] | None = None
    tool_call_id: str = ""
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    raw_input: Any = None
    locations: list[Location] | None = None
    entries: list[Step] | None = None
    used: int | None = None
    size: int | None = None
    config_options: list[ConfigOption] | None = None


class Notification(_Message):
    session_id: str
    update: Update


class PermissionOption(_Message):
    option_id: str
    kind: str = ""


class _McpTool(Struct):
    server_name: str = ""


class _GeminiMeta(_Message):
    mcp: _McpTool | None = None


class _CallMeta(Struct):
    gemini: _GeminiMeta | None = field(name="gemini-cli", default=None)


class AskedCall(Update):
    meta: _CallMeta | None = field(name="_meta", default=None)

    @property
    def mcp_server(self) -> str:
        """Where the agent itself says whose tool this is. A title would not do: the model can shape it."""
        tool = self.meta and self.meta.gemini and self.meta.gemini.mcp
        return tool.server_name if tool else ""


class PermissionRequest(_Message):
    session_id: str
    tool_call: AskedCall
    options: list[PermissionOption]


class Tokens(_Message):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0


class PromptResult(_Message):
    stop_reason: str = "end_turn"
    usage: Tokens | None = None
