"""A task as the request that starts its run."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from xwbridge.agents.provider import Attachment, Task
from xwbridge.wire.spliced import Base64

_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
# The gateway obeys a leading command such as `/new`, and `chat.send` these two anywhere in the text.
_COMMANDS = re.compile(r"\A\s*(?=[/!])|(?<!\S)(?=/(?:exec|elev|elevated)(?![\w/.-]))", re.IGNORECASE)
_WORD_JOINER = "\u2060"

_HERE = "Work in {directory}: read and write this task's files there, by their absolute paths."
_ELSEWHERE = (
    "Any path under {directory} is on another machine. Work in your own workspace instead. "
    "Attached files come with the message."
)


def request_for(
    task: Task, key: str, thinking_options: Sequence[str], max_image_bytes: int, *, shares_directory: bool
) -> tuple[str, dict[str, object]]:
    """The method and its params."""
    files = [
        file
        for file in task.attachments
        if not shares_directory or (file.is_image and len(file.content) <= max_image_bytes)
    ]
    message = _COMMANDS.sub(_WORD_JOINER, task.prompt)
    guidance = (_HERE if shares_directory else _ELSEWHERE).format(directory=task.directory)
    params: dict[str, object] = {"sessionKey": key, "idempotencyKey": task.id}
    if files:
        params["attachments"] = [_encoded(file) for file in files]
    if level := _nearest_level(task.thinking, thinking_options):
        params["thinking"] = level
    if all(file.is_image for file in files):
        return "agent", {**params, "message": message, "extraSystemPrompt": guidance}
    # Only this method takes other files.
    return "chat.send", {**params, "message": f"{guidance}\n\n{message}"}


def _encoded(file: Attachment) -> dict[str, object]:
    return {
        "type": "image" if file.is_image else "file",
        "mimeType": file.media_type,
        "fileName": PurePath(file.path).name,
        "content": Base64(file.content),
    }


def _nearest_level(wanted: str, options: Sequence[str]) -> str:
    """The app always names a level, and the gateway fails a run at one that the model lacks."""
    if not wanted:
        return ""
    offered = [level for level in _LEVELS if level in options and (level != "off" or wanted == "off")]
    return min(offered, key=lambda level: abs(_LEVELS.index(level) - _LEVELS.index(wanted)), default="")
