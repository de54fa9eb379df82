"""The arguments of an agent's commands."""

from typing import Annotated

from msgspec import Meta

from xwbridge.wire.shapes import Strict
from xwbridge.wire.tasks import Id, Short

MAX_WAIT_SECONDS = 86_400

_Wait = Annotated[
    float,
    Meta(ge=0, le=MAX_WAIT_SECONDS, description="Answer with status `running` if the task takes longer"),
]
_Directory = Annotated[Short, Meta(description="Under one of `workspace_roots`. Default: a private one")]


class Run(Strict, frozen=True):
    prompt: Annotated[str, Meta(min_length=1, description="What the agent is to do")]
    session_id: Annotated[Id, Meta(description="Continues this session. Default: a new one")] | None = None
    model: Annotated[Short, Meta(description="Default: the agent's own")] | None = None
    working_directory: _Directory | None = None
    wait_seconds: _Wait | None = None


class Get(Strict, frozen=True):
    session_id: Id
    wait_seconds: _Wait = 0


class Cancel(Strict, frozen=True):
    session_id: Id


class Close(Strict, frozen=True):
    session_id: Id


Order = Run | Get | Cancel | Close
