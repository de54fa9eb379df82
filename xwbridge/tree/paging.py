"""Pages, and cursors that a client can neither read nor edit."""

import heapq
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from xwbridge.access.vault import Vault
from xwbridge.tree.errors import invalid
from xwbridge.wire.shapes import Shape, Strict

T = TypeVar("T")

DEFAULT_LIMIT = 50
MAX_LIMIT = 200


class PageOptions(Strict, frozen=True):
    cursor: str | None = None
    limit: int | None = None

    def size(self, default: int = DEFAULT_LIMIT) -> int:
        return min(self.limit, MAX_LIMIT) if self.limit and self.limit > 0 else default


class Paged(Strict, frozen=True):
    """The arguments of a command that lists, or their base."""

    opts: PageOptions = PageOptions()


class Page(Shape, Generic[T], frozen=True):
    items: list[T]
    cursor: str | None = None


class _Dated(Protocol):
    @property
    def created_at(self) -> float: ...
    @property
    def id(self) -> str: ...


Row = TypeVar("Row", bound=_Dated)


class Pager:
    """`listing` names what is listed, with its filters. A cursor is good for that listing only."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    def page(
        self, listing: str, options: PageOptions, items: Iterable[T], order: Callable[[T], str]
    ) -> Page[T]:
        """One page of `items`, which are already filtered for the caller. `order` is unique to each."""
        after, size = self.position(listing, options), options.size()
        rest = items if after is None else (item for item in items if order(item) > after)
        found = heapq.nsmallest(size + 1, rest, key=order)
        return Page(found[:size], self.cursor(listing, order(found[size - 1])) if len(found) > size else None)

    async def newest_first(
        self,
        listing: str,
        options: PageOptions,
        read: Callable[[tuple[float, str] | None, int], Awaitable[Sequence[Row]]],
        show: Callable[[Row], T],
    ) -> Page[T]:
        """One page of stored rows. `read` gives so many from before a time and an id, or else the newest."""
        created_at, _, id = (self.position(listing, options) or "").partition(" ")
        size = options.size()
        found = await read((float(created_at), id) if id else None, size + 1)
        last = found[size - 1] if len(found) > size else None
        cursor = self.cursor(listing, f"{last.created_at!r} {last.id}") if last else None
        return Page([show(row) for row in found[:size]], cursor)

    def cursor(self, listing: str, position: str) -> str:
        return self._vault.seal(f"cursor {listing}", position)

    def position(self, listing: str, options: PageOptions) -> str | None:
        """What was given to `cursor`, or None on the first page."""
        if not options.cursor:
            return None
        position = self._vault.unseal(f"cursor {listing}", options.cursor, str)
        if position is None:
            raise invalid("This cursor is out of date or from another listing; start again without it")
        return position
