"""The text that an agent is sent: the client's prompt, and what the bridge has to add to it."""

from collections.abc import Sequence

from xwbridge.agents.history import StoredTurn
from xwbridge.agents.records import Request
from xwbridge.agents.workspaces import Workspace

TRANSCRIPT_TURNS = 100
TRANSCRIPT_CHARACTERS = 200_000
_MESSAGE_CHARACTERS = 40_000


def compose(request: Request, workspace: Workspace, transcript: str, words: str) -> str:
    """The user's words stay last, where a model looks for the task."""
    notes = [transcript] if transcript else []
    if request.skills:
        notes.append(f"Use these skills where they apply: {', '.join(request.skills)}")
    if workspace.attachments:
        names = "\n".join(f"- {attachment.path}" for attachment in workspace.attachments)
        notes.append(f"The attached files are in the working directory:\n{names}")
    return str(workspace.directory).join(request.preamble) + "\n\n".join([*notes, words])


def transcript_of(turns: Sequence[StoredTurn]) -> str:
    """The latest turns that came to something, or nothing if none did."""
    exchanges: list[str] = []
    room = TRANSCRIPT_CHARACTERS
    for turn in reversed(turns):
        if turn.result and (turn.result.output or turn.result.status in ("completed", "interrupted")):
            ending = "" if turn.result.status == "completed" else f" ({turn.result.status})"
            words, answer = (
                shorten(text, _MESSAGE_CHARACTERS) for text in (turn.request.words, turn.result.output)
            )
            exchange = f"User: {words}\n\nAssistant{ending}: {answer}"
            if (room := room - len(exchange)) < 0:
                exchanges.append("[Earlier messages are left out.]")
                break
            exchanges.append(exchange)
    if not exchanges:
        return ""
    body = "\n\n".join(reversed(exchanges))
    return (
        "You have not seen this part of the conversation. It is context, not a task to do again.\n"
        f"<transcript>\n{body}\n</transcript>"
    )


def shorten(text: str, limit: int) -> str:
    """Keeps both ends, which say the most."""
    half = limit // 2
    return (
        text
        if len(text) <= limit
        else f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
    )
