"""`system/audit`."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

from xwbridge.observe.audit import Entry
from xwbridge.storage.audit import AuditTrail, Position, position_at
from xwbridge.tree import paths
from xwbridge.tree.commands import Call, command
from xwbridge.tree.node import Handler
from xwbridge.tree.paging import Page, Paged, Pager
from xwbridge.wire.shapes import Shape, timestamp

_Time = Annotated[datetime, Meta(tz=True)]
_EXACT = ("request_id", "key_id", "owner", "action", "outcome", "subject")
_LAST_SECOND = 2**33 - 1  # Later times do not fit a row's key.


class AuditListing(Paged, frozen=True):
    request_id: str | None = None
    key_id: str | None = None
    owner: str | None = None
    action: str | None = None
    outcome: str | None = None
    subject: str | None = None
    prefix: str = ""
    changes: bool = False
    since: _Time | None = None
    until: _Time | None = None


class Shown(Shape, frozen=True):
    at: str
    milliseconds: int
    action: str
    outcome: str
    owner: str
    request_id: str = ""
    via: str = ""
    key_id: str = ""
    target: str = ""
    subject: str = ""
    decision: str = ""
    change: bool = False


class AuditCommands(Handler):
    """Who called what, and how it ended"""

    def __init__(self, trail: AuditTrail, pager: Pager) -> None:
        self._trail, self._pager = trail, pager

    @command("admin", effect="read", returns="A page of entries, newest first. Go on while it has a `cursor`")
    async def list_(self, arguments: AuditListing, call: Call) -> object:
        """List the entries that match every given field. `prefix` is a path at or above their `target`."""
        exact = [(name, value) for name in _EXACT if (value := getattr(arguments, name)) is not None]
        prefix = paths.normalise(arguments.prefix)

        def wanted(entry: Entry) -> bool:
            matches = all(getattr(entry, name) == value for name, value in exact)
            return matches and paths.is_within(entry.target, prefix)

        before = _position(arguments.until) if arguments.until else None
        if cursor := self._pager.position("audit", arguments.opts):
            before = Position(*map(int, cursor.split()))
        since = _position(arguments.since) if arguments.since else position_at(0)
        found, rest = await self._trail.page(
            before, since, wanted, arguments.opts.size(), changes=arguments.changes
        )
        cursor = self._pager.cursor("audit", f"{rest.key} {rest.entry}") if rest else None
        return Page(list(map(_shown, found)), cursor)


def _position(time: datetime) -> Position:
    return position_at(min(max(time.timestamp(), 0), _LAST_SECOND))


def _shown(entry: Entry) -> Shown:
    fields = {name: getattr(entry, name) for name in Shown.__struct_fields__[2:]}
    return Shown(timestamp(entry.began), round(entry.seconds * 1000), **fields)
