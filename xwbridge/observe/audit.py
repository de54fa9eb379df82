"""Who called what, and how it ended.

A surface makes an `Entry` for each request and sets `current` to it. Coroutines inherit that, so the parts
below can add what only they know, and the log can name the request. `storage/audit.py` empties the backlog.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from random import getrandbits
from time import time

from msgspec import Struct

from xwbridge.observe import metrics

MAX_BACKLOG = 50_000
#: Changes have room of their own, which a flood of calls cannot take.
MAX_BACKLOG_WITH_CHANGES = 60_000
MAX_NAME_CHARACTERS = 512


class Entry(Struct, array_like=True, gc=False, eq=False):
    """Stored as an array, so a new field goes at the end."""

    request_id: str
    via: str
    #: Empty for a request that is not audited.
    action: str = ""
    target: str = ""
    key_id: str = ""
    owner: str = ""
    outcome: str = ""
    #: The session, or the node that is registered, where `target` does not say.
    subject: str = ""
    #: The answer that it gave to an agent's question.
    decision: str = ""
    #: Whether it was let in to change the instance or its tree.
    change: bool = False
    began: float = 0
    seconds: float = 0


current: ContextVar[Entry | None] = ContextVar("current", default=None)

_backlog: list[Entry] = []
_running: dict[Entry, bool] = {}


def new_id() -> str:
    return getrandbits(64).to_bytes(8).hex()


def request_id() -> str:
    entry = current.get()
    return entry.request_id if entry else ""


def on_behalf_of(request_id: str, receive: Callable[[bytes], None], message: bytes) -> None:
    """Take a message that another replica passed on, under the id that it gave the request."""
    serving = current.set(Entry(request_id, ""))
    try:
        receive(message)
    finally:
        current.reset(serving)


def note(**fields: str | bool) -> None:
    """Add to the entry of the request that is being served, unless it has ended."""
    if (entry := current.get()) and entry in _running:
        for name, value in fields.items():
            setattr(entry, name, value)


def begin(entry: Entry) -> None:
    """`end` must follow."""
    _running[entry], entry.began = True, time()


def end(entry: Entry, outcome: str) -> None:
    """An outcome that was noted meanwhile is the more exact, and stands. Only the first call counts."""
    if _running.pop(entry, False) and entry.action:
        entry.outcome, entry.seconds = entry.outcome or outcome, time() - entry.began
        if entry.action == "call":
            metrics.tool_call_seconds.observe((entry.via, entry.outcome), entry.seconds)
        record(entry)


@contextmanager
def recording(entry: Entry) -> Iterator[None]:
    """For work that no request of HTTP or JSON-RPC stands behind. An error's `code` is its outcome."""
    serving = current.set(entry)
    begin(entry)
    try:
        yield
    except Exception as error:
        end(entry, getattr(error, "code", "internal"))
        raise
    finally:
        end(entry, "ok")
        current.reset(serving)


def end_all() -> None:
    for entry in list(_running):
        end(entry, "interrupted")


def record(entry: Entry) -> None:
    if entry.subject or len(entry.target) > MAX_NAME_CHARACTERS:
        entry.target, entry.subject = entry.target[:MAX_NAME_CHARACTERS], entry.subject[:MAX_NAME_CHARACTERS]
    if len(_backlog) < (MAX_BACKLOG_WITH_CHANGES if entry.change else MAX_BACKLOG):
        _backlog.append(entry)
    else:
        metrics.audit_dropped.counts[()] += 1


def backlog() -> int:
    return len(_backlog)


def take() -> list[Entry]:
    taken = _backlog.copy()
    _backlog.clear()
    return taken
