"""Where a federated search gets its hits: the local index, and each remote."""

from collections import deque
from typing import Annotated

from attrs import frozen
from msgspec import Meta
from msgspec.structs import replace

from xwbridge.access.keys import Key
from xwbridge.tree import paths
from xwbridge.tree.commands import Command
from xwbridge.tree.errors import invalid, not_found
from xwbridge.tree.federation import hops, tools
from xwbridge.tree.federation.hops import Budget, RemoteFailure, Status, bad_reply
from xwbridge.tree.federation.remote import Remote, Remotes
from xwbridge.tree.paging import MAX_LIMIT
from xwbridge.tree.search import Search, SearchOptions, SearchRequest
from xwbridge.tree.search.hits import Hit, Origin, compact, relevance
from xwbridge.tree.search.search import DEFAULT_LIMIT, least_coverage, terms_of
from xwbridge.wire import json
from xwbridge.wire.shapes import Shape

#: For one page of ours. A remote may list any number of hits that the caller cannot see.
MAX_FETCHES = 50
MAX_STATUSES = 256

_Handle = Annotated[str, Meta(pattern=r"^fsc1_[A-Za-z0-9_-]{32}\Z")]


@frozen
class Question:
    """All of a request that its cursors are bound to."""

    terms: tuple[str, ...]
    limit: int
    #: What each source is asked with.
    options: SearchOptions

    @classmethod
    def of(cls, query: str, given: SearchOptions) -> "Question":
        limit = given.size(DEFAULT_LIMIT)
        options = SearchOptions(
            # One more than a page tells whether another follows. Parents ask for one hit at a time.
            limit=min(max(limit, DEFAULT_LIMIT) + 1, MAX_LIMIT),
            min_coverage=least_coverage(given) or None,
            path_prefix=paths.normalise(given.path_prefix or "") or None,
            effects=tuple(sorted(set(given.effects or ()))) or None,
        )
        return cls(tuple(terms_of(query)), limit, options)

    def admits(self, hit: Hit) -> bool:
        options, matched = self.options, hit.relevance.matched_term_count
        return (
            0 < matched <= len(self.terms)
            and hit.relevance == relevance(matched, len(self.terms))
            and hit.relevance.coverage >= (options.min_coverage or 0)
            and paths.is_within(hit.path, options.path_prefix or "")
            and (not options.effects or (hit.tool.effect or "unknown") in options.effects)
        )


class SourceStatus(Shape, frozen=True):
    path: str
    status: Status


class _Reply(Shape, frozen=True):
    items: Annotated[list[Hit], Meta(max_length=MAX_LIMIT)]
    cursor: _Handle | None = None
    snapshot: _Handle | None = None
    partial: bool = False
    sources: Annotated[list[SourceStatus], Meta(max_length=MAX_STATUSES)] = []


class _Description(Shape, frozen=True):
    capabilities: list[str]


class Source:
    """A stream of hits, best first. Its methods raise `HtbpError`."""

    path = ""

    def __init__(self, key: Key, question: Question) -> None:
        self.waiting: deque[Hit] = deque()
        #: What failed in it or behind it, by local path.
        self.failures: dict[str, Status] = {}
        self._key, self._question = key, question
        self._cursor: str | None = None
        self._has_more = True

    @property
    def band(self) -> int:
        """How many terms its next hit matches, or 0 if it has none."""
        return self.waiting[0].relevance.matched_term_count if self.waiting else 0

    async def fill(self, budget: Budget) -> None:
        """Fetch all that the next page could take, and one hit more."""
        for _ in range(MAX_FETCHES):
            leaves_band = self.waiting and self.waiting[-1].relevance.matched_term_count < self.band
            if not self._has_more or leaves_band or len(self.waiting) > self._question.limit:
                return
            hits, self._cursor = await self._fetch(budget)
            self._has_more = self._cursor is not None
            self.waiting += hits
        raise RemoteFailure("budget_exhausted", "A remote took too many requests", retryable=True)

    def give_up(self, reason: Status) -> None:
        """Keep what it has given, and ask it no more."""
        self.failures[self.path], self._has_more = reason, False

    async def validate(self, budget: Budget) -> None:
        """Raises unless it would still give the same hits."""
        raise NotImplementedError

    async def command(self, hit: Hit, budget: Budget) -> Command:
        raise NotImplementedError

    async def _fetch(self, budget: Budget) -> tuple[list[Hit], str | None]:
        raise NotImplementedError


class LocalSource(Source):
    def __init__(self, key: Key, question: Question, search: Search, remotes: Remotes) -> None:
        super().__init__(key, question)
        self._search, self._mounts, self._revision = search, remotes.registry.mounts, ""

    async def validate(self, budget: Budget) -> None:
        if await self._search.revision(self._key) != self._revision:
            raise invalid("The tools have changed")

    async def command(self, hit: Hit, budget: Budget) -> Command:
        if (mount := self._mounts.get(hit.path)) and (command := mount.commands.get(hit.tool.name)):
            return command
        raise not_found()

    async def _fetch(self, budget: Budget) -> tuple[list[Hit], str | None]:
        if self._cursor is None:
            self._revision = await self._search.revision(self._key)
        options = replace(self._question.options, cursor=self._cursor)
        page = await self._search.run(self._key, " ".join(self._question.terms), options)
        return [json.decode(item, Hit) for item in page.items], page.cursor


class RemoteSource(Source):
    def __init__(
        self, key: Key, question: Question, remotes: Remotes, remote: Remote, expires: float
    ) -> None:
        super().__init__(key, question)
        self.path = remote.path
        self._remotes, self._remote, self._expires = remotes, remote, expires
        self._snapshot: str | None = None
        self._last_band = len(question.terms)

    def give_up(self, reason: Status) -> None:
        super().give_up(reason)
        self._snapshot, self._remote.is_searchable = None, False

    async def validate(self, budget: Budget) -> None:
        if self._snapshot and await self._ask(self._snapshot, hops.VALIDATE_SNAPSHOT, budget) != _Reply([]):
            raise bad_reply("it does not confirm its snapshot")

    async def command(self, hit: Hit, budget: Budget) -> Command:
        path = f"{hit.path}/{hit.tool.name}"
        return await tools.resolve(self._remotes, self._remote, self._key, path, budget, self._max_bytes)

    @property
    def _max_bytes(self) -> int:
        return self._remotes.policy.settings.search_max_response_bytes

    async def _fetch(self, budget: Budget) -> tuple[list[Hit], str | None]:
        if self._cursor is None and not self._remote.is_searchable:
            await self._check_capability(budget)
        reply = await self._ask(self._cursor, hops.WANT_SNAPSHOT, budget)
        failures = {self._remote.rebase(s.path): s.status for s in reply.sources if s.status != "ok"}
        if reply.snapshot is None or reply.partial != bool(failures):
            raise bad_reply("it lacks a snapshot, or `partial` contradicts its sources")
        hits = [self._rebased(hit) for hit in reply.items]
        bands = [self._last_band, *(hit.relevance.matched_term_count for hit in hits)]
        if bands != sorted(bands, reverse=True) or len(failures | self.failures) > MAX_STATUSES:
            raise bad_reply("its hits are out of order, or it has too many sources")
        self._snapshot, self._last_band = reply.snapshot, bands[-1]
        self.failures |= {path: status for path, status in failures.items() if self._is_shown(path)}
        shown = (h for h in hits if self._is_shown(h.path) and self._is_shown(f"{h.path}/{h.tool.name}"))
        return list(shown), reply.cursor

    async def _check_capability(self, budget: Budget) -> None:
        try:
            said = await self._remote.ask("/~describe", _Description, budget, self._max_bytes)
            self._remote.is_searchable = "search:federated" in said.capabilities
        except RemoteFailure as failure:
            if failure.answered != 404:
                raise
        if not self._remote.is_searchable:
            raise RemoteFailure("unsupported", "The remote does not take part in federated search")

    async def _ask(self, cursor: str | None, purpose: str, budget: Budget) -> _Reply:
        options = self._question.options
        prefix = self._remote.own_path(options.path_prefix or "") or None
        options = replace(options, cursor=cursor, path_prefix=prefix, federation="recursive")
        left = max(1, int((self._expires - self._remotes.policy.clock.seconds()) * 1000))
        request = SearchRequest(" ".join(self._question.terms), options)
        headers = {purpose: "1", hops.SESSION_TTL_MS: str(left)}
        return await self._remote.ask("/~search", _Reply, budget, self._max_bytes, request, headers)

    def _rebased(self, given: Hit) -> Hit:
        rebase, name = self._remote.rebase, given.tool.name
        path, origin = rebase(given.path), rebase(given.source.path if given.source else "")
        hit = Hit(path, compact(given.tool), given.relevance, Origin(origin))
        if paths.parent(rebase(f"{given.path}/{name}")) != path or not paths.is_within(path, origin):
            raise bad_reply("it has a hit outside its source")
        if not self._question.admits(hit):
            raise bad_reply("it has a hit that does not fit the query")
        return hit

    def _is_shown(self, path: str) -> bool:
        return self._remote.is_open_to(self._key, path) and self._remotes.at(path) is self._remote
