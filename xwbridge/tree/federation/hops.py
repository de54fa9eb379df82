"""What gateways tell each other in headers, and the ways in which asking one can fail."""

import sys
from collections.abc import Callable
from typing import Literal

from attrs import frozen

from xwbridge.tree.errors import HtbpError

VIA = "x-tb-via"
REMAINING_MS = "x-tb-search-remaining-ms"
SOURCE_BUDGET = "x-tb-search-source-budget"
SESSION_TTL_MS = "x-tb-search-session-ttl-ms"
WANT_SNAPSHOT = "x-tb-search-want-snapshot"
VALIDATE_SNAPSHOT = "x-tb-search-validate-snapshot"

Status = Literal[
    "ok",
    "unsupported",
    "timed_out",
    "unavailable",
    "cycle",
    "hop_limit",
    "budget_exhausted",
    "invalid_response",
]

# A tool-bridge parent tells these two failures from others only by these words in the message.
LOOP_WORD, HOPS_WORD = "环", "跳数"


@frozen
class Inbound:
    """What a parent gateway sent along. Its limits can only lower our own."""

    #: The ids of the gateways that the request has passed.
    via: tuple[str, ...] = ()
    remaining_ms: int = sys.maxsize
    sources: int = sys.maxsize
    session_ms: int = sys.maxsize
    wants_snapshot: bool = False
    validates_snapshot: bool = False

    @classmethod
    def read(cls, header: Callable[[str], str]) -> "Inbound":
        via = tuple(filter(None, map(str.strip, header(VIA).split(","))))
        limits = (_limit(header(name)) for name in (REMAINING_MS, SOURCE_BUDGET, SESSION_TTL_MS))
        remaining, sources, session = limits
        return cls(
            via, remaining, sources, session, header(WANT_SNAPSHOT) == "1", header(VALIDATE_SNAPSHOT) == "1"
        )


#: A request that no gateway has forwarded.
DIRECT = Inbound()


@frozen
class Budget:
    """What one request may still spend on other gateways."""

    via: tuple[str, ...]
    deadline: float
    #: How many gateways may take part, the one that holds this budget included.
    sources: int


class RemoteFailure(HtbpError):
    def __init__(self, reason: Status, message: str, *, retryable: bool = False, answered: int = 0) -> None:
        super().__init__("unavailable", message, retryable=retryable)
        self.reason: Status = reason
        #: The remote's HTTP status, if it refused.
        self.answered = answered


def loop() -> RemoteFailure:
    return RemoteFailure("cycle", f"This path leads through the same gateway twice: a loop ({LOOP_WORD})")


def too_many_hops() -> RemoteFailure:
    return RemoteFailure("hop_limit", f"This path leads through too many gateways: hop limit ({HOPS_WORD})")


def bad_reply(problem: str) -> RemoteFailure:
    """`problem` quotes nothing of the reply, which may name what the caller cannot see."""
    return RemoteFailure("invalid_response", f"The remote's answer was refused: {problem}")


def _limit(text: str) -> int:
    return (text.isdecimal() and len(text) < 16 and int(text)) or sys.maxsize
