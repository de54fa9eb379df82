"""What adapters send. The existing ones differ, so nearly everything is optional."""

from typing import Any

from msgspec import Struct

from xwbridge.agents.events import ToolKind


class _Shape(Struct, rename="camel", gc=False):
    pass


class CatalogueEntry(_Shape):
    provider_id: str = ""
    enabled: bool = True
    unavailable_reason: str = ""


class Capabilities(_Shape):
    success: bool = True
    error: Any = None
    providers: list[Any] | None = None
    provider_catalog: list[CatalogueEntry] | None = None
    gateway_providers: list[CatalogueEntry] | None = None
    concurrent_requests: bool = False
    #: Only another xwbridge says this: its turns outlive connections, and it forwards approvals.
    durable_sessions: bool = False
    #: And this: it hands a task's `toolServer` to its agent.
    tool_servers: bool = False


class Update(_Shape):
    """All that a piece of text needs. Any other update is read a second time, as what it is."""

    session_id: str = ""
    seq: int = 0
    type: str | None = None
    state: str | None = None
    event: str | None = None
    delta: str | None = None
    text: str | None = None
    message: Any = None
    #: An ACP update, passed on as it was.
    update: Any = None


class ApprovalUpdate(_Shape):
    approval_id: str
    kind: ToolKind = "other"
    title: str = ""
    command: str = ""
    diff: str = ""
    paths: tuple[str, ...] = ()
    expires_at: str = ""


class RemoteFile(_Shape):
    relative_path: str = ""
    content: str | None = None
    encoding: str | None = None
    download_url: str = ""
    size_bytes: int | None = None


class TaskResult(_Shape):
    success: bool | None = None
    status: str | None = None
    output: str | None = None
    summary: str | None = None
    message: Any = None
    error: Any = None
    resolved_model: str | None = None
    upstream_session_id: str | None = None
    remote_working_directory: str | None = None
    artifacts: list[RemoteFile] | None = None
    #: From another xwbridge, which also quotes them at the end of `output`.
    notices: tuple[str, ...] = ()

    @property
    def succeeded(self) -> bool:
        return not self.error if self.success is None else self.success

    @property
    def answer(self) -> str | None:
        text = self.output or self.summary or (self.message if isinstance(self.message, str) else "")
        if self.notices:
            text = text.removesuffix("\n\n".join(f"> {notice}" for notice in self.notices)).removesuffix(
                "\n\n"
            )
        return text or None


class ListedTurn(_Shape):
    client_request_id: str = ""


class SessionView(_Shape):
    turns: list[ListedTurn]


def reason_in(error: object) -> str:
    return str((error.get("message") if isinstance(error, dict) else error) or "it gave no reason")[:4000]
