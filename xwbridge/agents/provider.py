"""The interface that a provider implements."""

from pathlib import Path
from typing import Literal, Protocol

from attrs import frozen
from msgspec import Struct
from twisted.application.service import MultiService
from twisted.internet.defer import Deferred

from xwbridge.agents.events import Event, Text, ToolKind, Words
from xwbridge.agents.tools import ToolOffer
from xwbridge.config import ProviderSettings

Thinking = Literal["", "off", "low", "medium", "high", "max"]

#: How long a cancelled agent may take to stop before it is given up on.
CANCEL_GRACE_SECONDS = 5

_LABELS = {"opencode": "OpenCode", "openclaw": "OpenClaw"}


@frozen
class Attachment:
    #: Where the file already lies, relative to the task's directory. The prompt names it.
    path: str
    media_type: str
    content: bytes

    @property
    def is_image(self) -> bool:
        return self.media_type in ("image/png", "image/jpeg", "image/gif", "image/webp")


class Task(Struct, frozen=True, kw_only=True):
    """One prompt for one agent. A conversation never has two at once."""

    #: Names the conversation for as long as it lasts: lower-case letters, digits and hyphens.
    conversation: str
    #: What the provider last passed to `Progress.remember` in this conversation; empty in a new one.
    handle: str
    #: Unique to this run, and the same when it is rejoined.
    id: str
    prompt: str
    #: It exists. Unless the provider `follows_directory`, it stays the same throughout the conversation.
    directory: Path
    attachments: tuple[Attachment, ...] = ()
    #: Empty means the agent's own default.
    model: str = ""
    thinking: Thinking = ""
    agent_id: str = ""
    tools: ToolOffer | None = None
    #: Another agent waits for it, so it must not wait for room that only that agent could make.
    delegated: bool = False
    #: Whose it is, for sharing out what is scarce.
    account: str = ""


@frozen(kw_only=True)
class Permission:
    """Something that an agent wants to do and has asked about."""

    kind: ToolKind
    title: str
    command: str = ""
    diff: str = ""
    #: For an edit: every file that it touches, absolute or relative to the task's directory.
    paths: tuple[str, ...] = ()
    #: Seconds after which the agent stops waiting, if it does.
    patience: float | None = None


class Outcome(Struct, frozen=True):
    #: The whole answer, where the agent states one; otherwise it is the text that was streamed.
    text: str | None = None
    model: str = ""
    #: Replaces the conversation's handle, where that need not be on disk before the result is.
    handle: str | None = None


class Progress(Protocol):
    """Where a provider reports on a task. Calls made after the task has ended are ignored."""

    #: The answer so far, including what was streamed before a restart.
    @property
    def text(self) -> str: ...

    def say(self, text: str, kind: Words = Text) -> None:
        """More of the answer, or of the agent's reasoning."""

    def report(self, event: Event) -> None:
        """Tool calls left open are closed when the task ends, and long fields are cut."""

    def remember(self, handle: str) -> Deferred[None]:
        """Store what is needed to resume the conversation, or rejoin the task. Fires once on disk."""

    def ask(self, permission: Permission) -> Deferred[bool]:
        """Whether the agent may go ahead, this once. Cancel it if the agent withdraws the question.

        It fails with `CancelledError` when the task is cancelled or ends first.
        """

    def notice(self, text: str) -> None:
        """Tell the user, in the result, of something that did not go as they asked."""


class TaskFailed(Exception):
    """The text says why and, where possible, what to do. Addresses are scrubbed from it later."""

    def __init__(self, message: str, code: str = "PROVIDER_FAILED") -> None:
        super().__init__(message)
        self.code = code


class ConversationLost(Exception):
    """The handle cannot be resumed and nothing was run. The task comes again with a transcript."""


class TaskLost(Exception):
    """The task was cut off upstream and its outcome cannot be known. It is never sent again."""


class Provider(MultiService):
    """An agent behind one protocol. Starting never fails or waits; stopping leaves no process."""

    target: Literal["agent", "gateway"] = "agent"
    #: Whether a task goes on upstream while the daemon is down, so that `rejoin` can find it.
    outlives_daemon = False
    #: Whether a conversation can go on in another directory, as it must on another replica.
    follows_directory = False
    #: Whether it can hand its agent an MCP server.
    takes_tools = False

    def __init__(self, provider_id: str, settings: ProviderSettings) -> None:
        super().__init__()
        self.id = provider_id
        self.settings = settings
        self.label = settings.label or _LABELS.get(provider_id) or provider_id.replace("-", " ").title()

    @property
    def problem(self) -> str:
        """Why a task would fail now, and what to do about it. Empty when ready; must be cheap."""
        raise NotImplementedError

    async def workspace_root(self, agent_id: str) -> Path | None:
        """Where private workspaces must lie for this agent to use them, if not in the usual place."""
        return None

    async def run(self, task: Task, progress: Progress) -> Outcome:
        """Raises `TaskFailed`, `ConversationLost` or `TaskLost`.

        `Disconnected`, `NoAnswer` and `RpcError` may pass through: they count as `TaskFailed`.
        The caller bounds the time. On `CancelledError`, stop the agent within
        `CANCEL_GRACE_SECONDS` and re-raise; the conversation's next task waits for that.
        """
        raise NotImplementedError

    async def rejoin(self, task: Task, progress: Progress) -> Outcome:
        """Follow a task that an earlier daemon sent, reporting only the text after `progress.text`.

        It never starts the task again. `task.prompt` is as it was sent; attachments are left out.
        """
        raise TaskLost

    def release(self, conversation: str, handle: str) -> None:
        """The conversation is over: free what is held for it, here and upstream."""
