"""Applies the allow-lists to what goes to the gateway and to what comes back."""

import re
from collections.abc import Callable
from typing import Any

from xwbridge.app.gateway.allowed import Fields, Leaf
from xwbridge.logs import Scrubber
from xwbridge.providers.openclaw.sessions import TASK_MARK

_PATHS = re.compile(r"(?<![\w/~])~?(?:/[\w.@+-]+){2,}/?|(?<!\w)(?:~/|[A-Za-z]:\\)[^\s\"']+")
#: Tasks' sessions belong to their owners, and so do those that a task's agent may have spawned.
_PRIVATE = re.compile(rf"{TASK_MARK}|(?:^|:)(?:subagent|acp):", re.IGNORECASE)
_ORIGINS = ("key", "spawnedBy", "parentSessionKey")


def is_open_session(key: object) -> bool:
    """The gateway folds case, also outside ASCII, so only plain keys can be judged."""
    return isinstance(key, str) and bool(re.fullmatch(r"[!-~]{1,256}", key)) and not _PRIVATE.search(key)


def open_sessions(rows: list[Any]) -> list[Any]:
    return [row for row in rows if not any(_PRIVATE.search(str(row.get(name))) for name in _ORIGINS)]


def params_for_gateway(params: dict[str, Any], fields: Fields) -> Any:
    return _select(params, fields, lambda text, leaf: text)


class Sieve:
    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber

    def payload(self, payload: Any, fields: Fields) -> Any:
        return _select(payload, fields, self._clean)

    def text(self, text: str) -> str:
        return _PATHS.sub("[path]", self._scrubber.for_client(text))

    def _clean(self, text: str, leaf: Fields) -> str:
        return self.text(text) if leaf is Leaf.VALUE else self._scrubber.without_secrets(text)


def _select(value: Any, fields: Fields, clean: Callable[[str, Fields], str], from_tool: bool = False) -> Any:
    """A tool's output quotes the gateway's host, so it never counts as prose."""
    if isinstance(value, str):
        return clean(value, Leaf.VALUE if from_tool else fields)
    if isinstance(value, list):
        return [_select(item, fields, clean, from_tool) for item in value if not isinstance(item, list)]
    if not isinstance(value, dict):
        return value
    if isinstance(fields, Leaf):
        return None
    from_tool = from_tool or value.get("role") == "toolResult"
    return {
        name: _select(item, passing, clean, from_tool)
        for name, item in value.items()
        if (passing := fields.get(name) or fields.get("*"))
    }
