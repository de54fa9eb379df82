"""Scopes: globs over path segments. `*` is one segment, `**` any number, and a deny beats an allow."""

import re
from collections.abc import Callable, Iterable
from typing import Literal, get_args

from xwbridge.wire.shapes import Strict

Action = Literal["read", "write", "call", "register", "admin"]
ACTIONS: tuple[Action, ...] = get_args(Action)
MAX_PATTERN_SEGMENTS = 64

_SEGMENT = "[^/]++/"


class Scope(Strict, frozen=True):
    pattern: str
    actions: tuple[Action, ...]
    effect: Literal["allow", "deny"] | None = None


class Scopes:
    """Compiled for speed. Compared by identity, so that it can key a cache of what its holder sees."""

    def __init__(self, scopes: Iterable[Scope] = ()) -> None:
        self.listed = tuple(scopes)
        self._allows = _matchers([scope for scope in self.listed if scope.effect != "deny"])
        self._denies = _matchers([scope for scope in self.listed if scope.effect == "deny"])

    def allow(self, action: str, path: str) -> bool:
        """`path` is normalised: lower case, with no slash at either end."""
        match = self._allows.get(action)
        return bool(match and match(path and path + "/")) and not self.deny(action, path)

    def deny(self, action: str, path: str) -> bool:
        """Whether a deny names this path, as opposed to no scope naming it."""
        match = self._denies.get(action)
        return bool(match and match(path and path + "/"))


def _matchers(scopes: list[Scope]) -> dict[str, Callable[[str], object]]:
    patterns = {a: [_regex(scope.pattern) for scope in scopes if a in scope.actions] for a in ACTIONS}
    return {action: re.compile("|".join(found)).fullmatch for action, found in patterns.items() if found}


def _regex(pattern: str) -> str:
    """Matches a path in which every segment ends with a slash."""
    segments = [segment for part in pattern.lower().split("/") if (segment := part.strip())]
    if len(segments) > MAX_PATTERN_SEGMENTS:
        return "(?!)"
    runs = [""]
    for segment in segments:
        if segment == "**":
            runs.append("")
        else:
            runs[-1] += _SEGMENT if segment == "*" else re.escape(segment) + "/"
    if len(runs) == 1:
        return runs[0]
    # The first place where a middle run fits is always good enough, so nothing backtracks into it.
    middle = "".join(f"(?>(?:{_SEGMENT})*?{run})" for run in runs[1:-1])
    return f"{runs[0]}{middle}(?:{_SEGMENT})*{runs[-1]}"
