"""What a device and the gateway say to each other. Each frame is a JSON object with a `type`.

The device opens with `hello`, and the gateway answers `ready`, or `error` and hangs up. After that the
gateway sends `call` and `cancel`, the device `result`, and either `ping` and `pong`.
"""

from typing import Annotated

from msgspec import Meta, Raw

from xwbridge.nodes.declared import DeclaredTool
from xwbridge.tree.commands import Arguments, Delivery
from xwbridge.tree.errors import ErrorBody
from xwbridge.tree.node import Virtualize
from xwbridge.wire.shapes import Shape

SOCKET_PATH = "/system/device/ws"
DEVICE_ID = r"^[A-Za-z0-9._-]{1,128}\Z"
MAX_FRAME_BYTES = 16 << 20
MAX_NODES = 256
MAX_TOOLS = 2000
NULL = Raw(b"null")
#: The default of a field whose value may be null.
ABSENT = Raw()

DeviceId = Annotated[str, Meta(pattern=DEVICE_ID)]
Description = Annotated[str, Meta(min_length=1, max_length=4000)]


class ToolSpec(DeclaredTool, frozen=True):
    delivery: Delivery | None = None


class ExposedShell(Shape, frozen=True):
    allow: tuple[str, ...] = ()
    description: Description | None = None


class ExposedFiles(Shape, frozen=True):
    roots: tuple[str, ...]
    read_only: bool = False


class ExposedNode(Shape, frozen=True):
    #: Relative to the mount.
    path: str
    kind: str
    description: Description
    config: dict[str, Raw] | None = None
    virtualize: Virtualize | None = None
    cmds: Annotated[tuple[ToolSpec, ...], Meta(max_length=MAX_TOOLS)] | None = None


class Expose(Shape, frozen=True):
    shell: ExposedShell | None = None
    fs: ExposedFiles | None = None
    nodes: Annotated[tuple[ExposedNode, ...], Meta(max_length=MAX_NODES)] = ()


class Caller(Shape, frozen=True):
    key_id: str
    owner: str


class CallContext(Shape, frozen=True):
    caller: Caller
    trace_id: str
    created_at: str
    expires_at: str
    #: `{token, expiresAt, maxBytes, maxObjects}`: lets the device store objects for the caller.
    upload: dict[str, object] | None = None


class _Frame(Shape, frozen=True, tag_field="type", tag=str.lower):
    pass


class Hello(_Frame, frozen=True):
    device_id: DeviceId
    expose: Expose
    mount_path: str | None = None


class Ready(_Frame, frozen=True):
    mount_path: str


class Error(_Frame, frozen=True):
    error: ErrorBody


class Call(_Frame, frozen=True):
    id: str
    #: Relative to the mount, and ending in the command.
    path: str
    arguments: Arguments
    context: CallContext


class Result(_Frame, frozen=True):
    id: str
    ok: bool
    value: Raw = ABSENT
    error: ErrorBody | None = None

    def __post_init__(self) -> None:
        if not self.ok and self.error is None:
            raise ValueError("a result that is not `ok` needs an `error`")


class Cancel(_Frame, frozen=True):
    id: str


class Ping(_Frame, frozen=True):
    pass


class Pong(_Frame, frozen=True):
    pass


FromDevice = Hello | Result | Ping | Pong
FromGateway = Ready | Error | Call | Cancel | Ping | Pong
