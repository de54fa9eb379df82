"""What we read of the gateway's messages. Where the two protocols differ, a field has a default."""

from typing import Any

from msgspec import Raw, Struct, field


class Shape(Struct, rename="camel"):
    pass


class Fault(Shape):
    code: str = ""
    message: str = "no reason given"
    details: Any = None
    retryable: bool = False


class Frame(Shape, gc=False):
    """A response if it has an `id`, or else an event."""

    id: str | None = None
    ok: bool = False
    error: Fault | None = None
    event: str = ""
    payload: Raw = Raw(b"{}")


class Challenge(Shape):
    nonce: str
    ts: int


class Server(Shape):
    version: str = ""


class Grant(Shape):
    scopes: list[str] = []


class AttachmentLimits(Shape):
    max_image_bytes: int = 5_000_000


class Policy(Shape):
    max_payload: int = 25 << 20
    tick_interval_ms: float = 30_000
    attachments: AttachmentLimits = field(default_factory=AttachmentLimits)


class SessionDefaults(Shape):
    main_session_key: str = "main"


class Snapshot(Shape):
    uptime_ms: float = 0
    session_defaults: SessionDefaults = field(default_factory=SessionDefaults)


class Hello(Shape):
    protocol: int = 0
    server: Server = field(default_factory=Server)
    auth: Grant = field(default_factory=Grant)
    policy: Policy = field(default_factory=Policy)
    snapshot: Snapshot = field(default_factory=Snapshot)


class Agent(Shape):
    id: str
    workspace: str = ""
    default_permission_mode: str | None = None


class Agents(Shape):
    default_id: str
    agents: list[Agent]


class Model(Shape):
    id: str
    provider: str

    @property
    def full_name(self) -> str:
        return f"{self.provider}/{self.id}"


class Models(Shape):
    models: list[Model]


class Session(Shape):
    session_id: str | None = None
    updated_at: int | None = None
    status: str | None = None
    permission_mode: str | None = None
    thinking_options: list[str] = []
    has_active_run: bool = False


class Described(Shape):
    session: Session | None = None


class Part(Shape):
    type: str = ""
    text: str = ""


class Row(Shape):
    """What the history says about one of its messages."""

    id: str = ""
    #: Past 128 KiB, the history has only a placeholder.
    truncated: bool = False


class Message(Shape):
    role: str = ""
    content: str | list[Part] = ""
    timestamp: float = 0
    stop_reason: str | None = None
    error_message: str | None = None
    model: str | None = None
    row: Row = field(name="__openclaw", default_factory=Row)

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n\n".join(part.text for part in self.content if part.type == "text")


class WholeMessage(Shape):
    message: Message | None = None


class InFlight(Shape):
    run_id: str
    text: str = ""


class History(Shape):
    messages: list[Message]
    in_flight_run: InFlight | None = None
    session_info: Session | None = None


class ChatEvent(Shape):
    run_id: str = ""
    session_key: str = ""
    state: str = ""
    message: Message | None = None
    error_message: str | None = None


class AgentEvent(Shape):
    run_id: str = ""
    session_key: str = ""
    stream: str = ""
    data: Raw = Raw(b"{}")


class Thought(Shape):
    delta: str = ""


class ToolResult(Shape):
    content: str | list[Part] = ""
    details: Any = None


class ToolEvent(Shape):
    phase: str
    tool_call_id: str
    name: str = ""
    args: Any = None
    is_error: bool = False
    result: ToolResult | str | None = None


class Command(Shape):
    command: str = ""
    session_key: str | None = None
    #: Protocol 3 names no run, because there the run does not wait for the answer.
    run_id: str | None = None


class Approval(Shape):
    id: str
    request: Command = field(default_factory=Command)
    created_at_ms: float = 0
    expires_at_ms: float = 0


class Tokens(Shape):
    input: int | None = None
    output: int | None = None
    total: int | None = None


class AgentMeta(Shape):
    session_id: str | None = None
    model: str = ""
    usage: Tokens | None = None
    prompt_tokens: int | None = None
    context_tokens: int | None = None
    compaction_count: int = 0


class RunMeta(Shape):
    agent_meta: AgentMeta = field(default_factory=AgentMeta)
    aborted: bool = False
    stop_reason: str | None = None


class Payload(Shape):
    text: str | None = None
    is_reasoning: bool = False


class RunResult(Shape):
    payloads: list[Payload] = []
    meta: RunMeta = field(default_factory=RunMeta)


class RunStatus(Shape):
    """The answer to `agent`, `chat.send` or `agent.wait`."""

    status: str = ""
    summary: str | None = None
    error: Any = None
    ended_at: float | None = None
    result: RunResult = field(default_factory=RunResult)


class Aborted(Shape):
    aborted: bool = False
