"""The params of `session.*`, which we read from the app and send to adapters.

Unknown fields are ignored, since each build of the app sends more. A null counts as absent.
"""

from typing import Annotated

from msgspec import Meta, Raw, Struct

from xwbridge.wire.addresses import url_problem

Id = Annotated[str, Meta(min_length=1, max_length=512, pattern=r"^[^\x00]*$")]
Short = Annotated[str, Meta(max_length=4096, pattern=r"^[^\x00]*$")]
Skills = Annotated[list[Short], Meta(max_length=256)]


class Params(Struct, rename="camel", omit_defaults=True, kw_only=True):
    pass


class SessionParams(Params, kw_only=True):
    session_id: Id
    thread_id: Short | None = None


class InlineAttachment(Params, kw_only=True):
    name: Short = ""
    mime_type: Short | None = None
    #: A string of base64, too long to read in one go.
    content: Raw


class AvailableSkill(Params, kw_only=True):
    id: Short | None = None
    label: Short | None = None
    description: str | None = None
    installed: bool = True

    @property
    def name(self) -> str:
        return self.label or self.id or ""


class StepParams(Params, kw_only=True):
    provider_id: Short
    prompt: str | None = None
    output_as: Annotated[str, Meta(pattern=r"^(\w[\w.-]{0,63})?\Z")] | None = None
    timeout_ms: Annotated[int, Meta(ge=0, le=2**31)] | None = None


class Routing(Params, kw_only=True):
    routing_mode: Short | None = None
    explicit_execution_target: Short | None = None
    explicit_provider_id: Short | None = None
    explicit_model: Short | None = None
    explicit_skills: Skills | None = None
    available_skills: Annotated[list[AvailableSkill], Meta(max_length=2000)] | None = None
    preferred_gateway_provider_id: Short | None = None
    gateway_provider_id: Short | None = None
    gateway_provider: Short | None = None
    orchestration_mode: Short | None = None
    steps: Annotated[list[StepParams], Meta(max_length=16)] | None = None
    participants: Annotated[list[Short], Meta(max_length=16)] | None = None
    max_turns: Annotated[int, Meta(ge=0, le=64)] | None = None
    stop_conditions: Annotated[list[Short], Meta(max_length=16)] | None = None


class RouteParams(Params, kw_only=True):
    """All that `xworkmate.routing.resolve` reads."""

    task_prompt: str | None = None
    routing: Routing | None = None
    execution_target: Short | None = None
    provider: Short | None = None
    model: Short | None = None
    selected_skills: Skills | None = None
    multi_agent: bool | None = None
    mode: Short | None = None
    #: Only the app sends this.
    routing_hint: Short | None = None


class ToolServerParams(Params, kw_only=True):
    """Agents expand variables in both of these, so neither may name one."""

    url: Annotated[str, Meta(max_length=4096, pattern=r"^[^${}]*\Z")]
    key: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,256}\Z")]

    def __post_init__(self) -> None:
        if problem := url_problem(self.url, public_only=False):
            raise ValueError(problem)


class TaskParams(RouteParams, kw_only=True):
    session_id: Id
    thread_id: Short | None = None
    working_directory: Short | None = None
    #: Fail rather than work anywhere else.
    require_directory: bool | None = None
    thinking: Short | None = None
    agent_id: Short | None = None
    #: Paths on the sender's machine. We fill them in for adapters, and never open the app's.
    attachments: list[dict[str, object]] | None = None
    inline_attachments: Annotated[list[InlineAttachment], Meta(max_length=256)] | None = None
    can_approve: bool | None = None
    #: Ignore a Full Access line in the prompt, which may hold text that the sender did not write.
    always_ask: bool | None = None
    client_request_id: Id | None = None
    #: From a bridge in front of this one: its tools, and whether one of its agents waits for this task.
    tool_server: ToolServerParams | None = None
    delegated: bool | None = None
