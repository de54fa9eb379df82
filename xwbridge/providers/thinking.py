"""The app's thinking levels, in an agent's own words."""

from collections.abc import Collection

from xwbridge.agents.provider import Thinking

_NEAREST_FIRST: dict[Thinking, tuple[str, ...]] = {
    "": (),
    "off": ("off", "none", "minimal", "low"),
    "low": ("low", "minimal", "medium"),
    "medium": ("medium", "high", "low"),
    "high": ("high", "xhigh", "medium"),
    "max": ("max", "xhigh", "high", "medium"),
}


def nearest_level(wanted: Thinking, offered: Collection[str]) -> str | None:
    """A model refuses a level that it does not have, and each has its own few."""
    return next((level for level in _NEAREST_FIRST[wanted] if level in offered), None)
