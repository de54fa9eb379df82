"""One search: its request, its page of hits, and its cursor."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw
from twisted.internet.task import Cooperator

from xwbridge.access.keys import Key
from xwbridge.tree import paths
from xwbridge.tree.errors import invalid
from xwbridge.tree.feedback import Feedback
from xwbridge.tree.paging import Page, PageOptions, Pager
from xwbridge.tree.registry import Registry
from xwbridge.tree.search.hits import Hit, Origin, relevance, spec_of
from xwbridge.tree.search.index import Index, Shard, Tool
from xwbridge.tree.search.ranking import Ranking, join
from xwbridge.tree.tree import Tree
from xwbridge.wire import json
from xwbridge.wire.shapes import Strict

DEFAULT_LIMIT = 10
MAX_QUERY, MAX_TERMS = 1024, 32
MAX_PAGE_BYTES = 4 << 20

_Effect = Literal["read", "write", "destructive", "unknown"]


class SearchOptions(PageOptions, frozen=True):
    mode: Literal["keyword"] = "keyword"
    detail: Annotated[Literal["compact", "full"], Meta(description="Only `full` includes schemas")] = (
        "compact"
    )
    matching: Annotated[Literal["best", "all"], Meta(description="`all` needs every word to match")] = "best"
    min_coverage: (
        Annotated[float, Meta(gt=0, le=1, description="The least share of words to match")] | None
    ) = None
    path_prefix: str | None = None
    effects: Annotated[tuple[_Effect, ...], Meta(min_length=1)] | None = None
    federation: Literal["local", "recursive"] | None = None


class SearchRequest(Strict, frozen=True):
    query: str
    opts: SearchOptions = SearchOptions()


#: Each item is an encoded hit.
SearchPage = Page[Raw]


class Search:
    def __init__(self, clock: Any, tree: Tree, registry: Registry, feedback: Feedback, pager: Pager) -> None:
        self._tree, self._pager, self._index = tree, pager, Index(clock, registry, feedback)
        self._cooperator = Cooperator(scheduler=partial(clock.callLater, 0))

    async def revision(self, key: Key) -> str:
        """Differs whenever `run` might give other hits."""
        await self._tree.settle(key)
        return (await self._index.snapshot(key)).revision

    async def run(self, key: Key, query: str, options: SearchOptions) -> SearchPage:
        """Raises `invalid_argument`. What `key` may not call is set aside before anything is ranked."""
        terms, least = terms_of(query), least_coverage(options)
        prefix = paths.normalise(options.path_prefix or "")
        await self._tree.settle(key)
        snapshot = await self._index.snapshot(key)
        shards, effects = snapshot.shards, sorted(set(options.effects or ()))
        listing = repr(("search", snapshot.revision, key.id, terms, options.matching, least, prefix, effects))
        skipped = int(self._pager.position(listing, options) or 0)
        among = join(shards, [_candidates(shard, key, prefix, effects) for shard in shards])
        ranking = Ranking(snapshot, among)
        await self._cooperator.coiterate(ranking.score(terms))
        items: list[Raw] = []
        band, size = 0, 0
        for matched, tool in _hits(shards, ranking.ties(), skipped):
            if matched == 0 or matched / len(terms) < least:
                break
            item = json.encode(_hit(tool, matched, len(terms), options.detail == "full"))
            size += len(item)
            if items and (
                matched != band or len(items) == options.size(DEFAULT_LIMIT) or size > MAX_PAGE_BYTES
            ):
                return Page(items, self._pager.cursor(listing, str(skipped + len(items))))
            band = matched
            items.append(Raw(item))
        return Page(items)


def terms_of(query: str) -> list[str]:
    if len(query) > MAX_QUERY or "\0" in query:
        raise invalid(f"`query` has at most {MAX_QUERY} characters, and no NUL")
    terms = sorted(set(query.lower().split()))
    if not 0 < len(terms) <= MAX_TERMS:
        raise invalid(f"`query` needs 1 to {MAX_TERMS} words")
    return terms


def least_coverage(options: SearchOptions) -> float:
    if options.matching == "all" and options.min_coverage not in (None, 1):
        raise invalid("With `matching` set to `all`, `minCoverage` can only be 1")
    return 1.0 if options.matching == "all" else options.min_coverage or 0.0


def _candidates(shard: Shard, key: Key, prefix: str, effects: Sequence[str]) -> int:
    tools = shard.callable[key.scopes]
    if tools and prefix:
        tools &= shard.within(prefix)
    return tools & shard.with_effects(effects) if effects else tools


def _hits(
    shards: Sequence[Shard], ties: Iterator[tuple[int, int]], skipped: int
) -> Iterator[tuple[int, Tool]]:
    starts = list(accumulate((len(shard.tools) for shard in shards), initial=0))
    for matched, tools in ties:
        if skipped >= tools.bit_count():
            skipped -= tools.bit_count()
            continue
        digits, position = bin(tools)[:1:-1], -1
        while (position := digits.find("1", position + 1)) >= 0:
            if skipped:
                skipped -= 1
            else:
                number = bisect_right(starts, position) - 1
                yield matched, shards[number].tools[position - starts[number]]


def _hit(tool: Tool, matched: int, total: int, is_full: bool) -> Hit:
    mount, command = tool
    return Hit(mount.path, spec_of(command, is_full), relevance(matched, total), Origin(""))
