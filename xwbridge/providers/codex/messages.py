"""The parts of Codex's app-server protocol that we read."""

from typing import Any

from msgspec import Struct, field

from xwbridge.wire.jsonrpc import RequestId


class _Message(Struct, rename="camel"):
    pass


class Account(_Message):
    account: Any = None
    requires_openai_auth: bool = False


class Effort(_Message):
    reasoning_effort: str


class Model(_Message):
    model: str
    is_default: bool = False
    supported_reasoning_efforts: list[Effort] = []


class Models(_Message):
    data: list[Model]


class Config(_Message):
    model: str | None = None


class Configuration(_Message):
    config: Config


class ChangeKind(Struct):
    type: str
    move_path: str | None = None


class Change(_Message):
    path: str
    kind: ChangeKind
    diff: str = ""


class Item(_Message):
    """Every type of item in one shape. What several types use in different ways is left untyped."""

    type: str
    id: str
    client_id: str | None = None
    text: str = ""
    status: str | None = None
    command: str = ""
    aggregated_output: str | None = None
    changes: list[Change] = []
    server: str = ""
    tool: str = ""
    arguments: Any = None
    result: Any = None
    error: Any = None
    query: str = ""
    path: str = ""


class TurnError(_Message):
    message: str
    codex_error_info: Any = None


class TurnState(_Message):
    id: str
    status: str
    items: list[Item] = []
    error: TurnError | None = None


class Turns(_Message):
    data: list[TurnState]


class ThreadStatus(_Message):
    type: str


class Thread(_Message):
    id: str
    status: ThreadStatus
    parent_thread_id: str | None = None


class OpenedThread(_Message):
    thread: Thread
    model: str = ""
    initial_turns_page: Turns | None = None

    @property
    def latest_turn(self) -> TurnState | None:
        return next(iter(self.initial_turns_page.data), None) if self.initial_turns_page else None


class StartedTurn(_Message):
    turn: TurnState


class About(_Message, kw_only=True):
    """What every notification and request about a thread has."""

    thread_id: str
    turn_id: str | None = None


class TurnNews(About, kw_only=True):
    turn: TurnState


class ItemNews(About, kw_only=True):
    item: Item


class Delta(About, kw_only=True):
    item_id: str
    delta: str = ""


class Step(_Message):
    step: str
    status: str


class PlanNews(About, kw_only=True):
    plan: list[Step]


class Tokens(_Message):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0


class TokenUsage(_Message):
    total: Tokens
    last: Tokens
    model_context_window: int | None = None


class UsageNews(About, kw_only=True):
    token_usage: TokenUsage


class ErrorNews(About, kw_only=True):
    error: TurnError
    will_retry: bool = False


class Resolved(About, kw_only=True):
    request_id: RequestId


class Question(About, kw_only=True):
    """Every kind of approval request in one shape."""

    item_id: str = ""
    reason: str | None = None
    command: str | None = None
    grant_root: str | None = None
    network_approval_context: dict[str, Any] | None = None
    permissions: dict[str, Any] = {}
    message: str = ""
    meta: dict[str, Any] | None = field(name="_meta", default=None)
