"""The messages that we both serve and send."""

from typing import Any

from msgspec import Raw, Struct, field

from xwbridge import __version__

MODERN = "2026-07-28"
#: Newest first.
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
SERVER_KEY = "io.modelcontextprotocol/serverInfo"

HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

IMPLEMENTATION = {"name": "xwbridge", "version": __version__}


class Discovery(Struct, rename="camel"):
    supported_versions: list[str]


class Handshake(Struct, rename="camel"):
    """The params of `initialize`, and also its result."""

    protocol_version: str


class Tool(Struct, rename="camel", omit_defaults=True):
    name: str
    title: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    annotations: dict[str, Any] | None = None
    meta: dict[str, Any] | None = field(name="_meta", default=None)


class ToolPage(Struct, rename="camel"):
    #: Read one at a time, so that a malformed tool does not cost us the rest.
    tools: list[Raw]
    next_cursor: str | None = None


class Progress(Struct, rename="camel"):
    progress_token: str | int
    progress: int | float
    total: int | float | None = None
    message: str | None = None


class Outcome(Struct, rename="camel"):
    """What a modern result says of whether it is the last."""

    result_type: str = "complete"
    input_requests: dict[str, Raw] | None = None
    request_state: str | None = None
