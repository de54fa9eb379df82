"""What is stored about sessions and turns, as JSON. A new field needs a default."""

from typing import Literal

from msgspec import Struct

from xwbridge.agents.events import ToolKind, Usage
from xwbridge.agents.provider import Thinking

Status = Literal["completed", "failed", "cancelled", "interrupted"]
Decision = Literal["allow", "always", "deny"]
TeamMode = Literal["sequence", "parallel", "race", "conversation"]


class _Record(Struct, rename="camel", omit_defaults=True):
    pass


class Step(_Record):
    name: str
    provider: str
    prompt: str = ""
    timeout: float | None = None


class Team(_Record):
    """Several agents on one task."""

    mode: TeamMode
    steps: list[Step]
    #: For a conversation: the most replies there may be, and the phrases that end it early.
    max_turns: int = 0
    stop_phrases: tuple[str, ...] = ()


class Request(_Record, kw_only=True):
    """What a client asked for."""

    #: The user's own words.
    words: str
    #: What goes before them. The workspace's path belongs between each two of these pieces.
    preamble: tuple[str, ...] = ()
    #: With a team, its first member.
    provider: str
    team: Team | None = None
    model: str = ""
    thinking: Thinking = ""
    agent_id: str = ""
    skills: tuple[str, ...] = ()
    directory: str = ""
    requires_directory: bool = False
    client_request_id: str | None = None
    #: Whether the client waits for approvals itself, or has to be asked between turns.
    can_approve: bool = False
    full_access: bool = False
    #: The fingerprint of one request that is approved in advance.
    granted: str = ""
    #: Whose tools the agent gets: the id of a key, or the name of another agent's server.
    caller: str = ""
    #: If an agent of this bridge sent it: the client's owner, whose share of the daemon it uses.
    account: str = ""
    #: Whether another agent waits for it.
    delegated: bool = False
    # Set when the request is accepted.
    created_at: float = 0
    after_seq: int = 0


class Artifact(_Record):
    relative_path: str
    content_type: str
    size_bytes: int
    sha256: str
    #: A small file is kept here; a large one as a blob named by its session and hash.
    content: str | None = None
    encoding: Literal["utf8", "base64"] | None = None


class StepResult(_Record):
    step: str
    provider_id: str
    status: Status
    output: str = ""
    error: str = ""


class Result(_Record):
    """How a turn ended. While it runs, the turn fills this in."""

    #: `running` is never stored: the daemon stopped, and left the turn to go on upstream.
    status: Status | Literal["running"] = "running"
    output: str = ""
    error: str = ""
    code: str = ""
    model: str = ""
    directory: str = ""
    usage: Usage | None = None
    used_tools: bool = False
    from_transcript: bool = False
    notices: list[str] = []
    artifacts: list[Artifact] = []
    steps: list[StepResult] = []
    last_seq: int = 0


class Approval(_Record, tag_field="type", tag="approval"):
    """A question for a person. It is also the body of the update that asks it."""

    approval_id: str
    kind: ToolKind
    title: str
    expires_at: str
    command: str = ""
    diff: str = ""
    paths: tuple[str, ...] = ()


class Question(_Record):
    """An approval that was put to the user between turns, and how much of its turn they have seen."""

    approval: Approval
    fingerprint: str
    turn: int
    seq: int
    text: str
    answered: bool = False


class Conversation(_Record):
    """An agent's own memory of a session."""

    name: str
    directory: str
    handle: str = ""
    #: The number of the last turn that the agent knows of.
    knows: int = 0


class SessionState(_Record):
    thread_id: str
    #: The start of its first prompt, on one line.
    title: str = ""
    provider: str = ""
    turns: int = 0
    always_allow: bool = False
    #: Whether an approval is open, for a replica that only lists the session.
    waiting: bool = False
    conversations: dict[str, Conversation] = {}
    #: The artifacts of a result that the app did not take them from. The next result lists them again.
    undelivered: tuple[str, ...] = ()
    question: Question | None = None
    #: The last few questions that were answered in the chat, by the reply's `clientRequestId`.
    replied: dict[str, Question] = {}
