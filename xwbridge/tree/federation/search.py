"""Search over this gateway and its remotes, each of which searches its own remotes in turn."""

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial

from attrs import evolve
from msgspec import Raw
from msgspec.structs import replace

from xwbridge.access.keys import Key
from xwbridge.access.scopes import Scope, Scopes
from xwbridge.tree import paths
from xwbridge.tree.errors import HtbpError, NotDispatched, unavailable
from xwbridge.tree.federation.hops import DIRECT, Budget, Inbound, RemoteFailure, Status
from xwbridge.tree.federation.policy import shares
from xwbridge.tree.federation.remote import Remote, Remotes
from xwbridge.tree.federation.sessions import PREFIX, Page, Session, Sessions, void
from xwbridge.tree.federation.sources import LocalSource, Question, RemoteSource, Source, SourceStatus
from xwbridge.tree.replicas import Replicas
from xwbridge.tree.search import Search, SearchOptions
from xwbridge.tree.search.hits import Hit, spec_of
from xwbridge.tree.search.search import MAX_PAGE_BYTES, SearchPage
from xwbridge.wire import json
from xwbridge.wire.parallel import gather
from xwbridge.wire.shapes import Shape

#: How much longer than a search's deadline another replica's answer is waited for.
FORWARD_SECONDS = 10

# The index remembers what a key may call by the identity of its scopes.
_compiled = lru_cache(maxsize=64)(Scopes)


class _Answer(Shape, frozen=True):
    items: list[Raw]
    cursor: str | None = None
    partial: bool = False
    sources: list[SourceStatus] | None = None
    snapshot: str | None = None


class _Forwarded(Shape, frozen=True):
    """A request for the replica that made its cursor."""

    key_id: str
    owner: str
    scopes: tuple[Scope, ...]
    query: str
    options: SearchOptions
    inbound: Inbound


class FederatedSearch:
    """Each replica has its own index and sessions, so a cursor goes back to the one that made it."""

    def __init__(self, local: Search, remotes: Remotes, replicas: Replicas) -> None:
        self._local, self._remotes, self._policy = local, remotes, remotes.policy
        self._replicas, self._sessions = replicas, Sessions(self._policy.clock)
        replicas.offer("search", _Forwarded, self._run_forwarded)

    async def run(self, key: Key, query: str, options: SearchOptions, inbound: Inbound = DIRECT) -> object:
        """Raises `HtbpError`."""
        if not (options.cursor and (holder := self._replicas.other_in(options.cursor.removeprefix(PREFIX)))):
            return await self._run_here(key, query, options, inbound)
        request = _Forwarded(key.id, key.owner, key.scopes.listed, query, options, inbound)
        seconds = self._policy.settings.search_deadline_ms / 1000 + FORWARD_SECONDS
        try:
            return await self._replicas.ask(holder, "search", request, seconds)
        except NotDispatched:
            raise void() from None

    async def _run_forwarded(self, asked: _Forwarded) -> object:
        key = Key(asked.key_id, asked.owner, _compiled(asked.scopes))
        return await self._run_here(key, asked.query, asked.options, asked.inbound)

    async def _run_locally(self, key: Key, query: str, options: SearchOptions) -> SearchPage:
        mark = self._replicas.mark
        if options.cursor:
            options = replace(options, cursor=options.cursor.removeprefix(mark))
        page = await self._local.run(key, query, options)
        return replace(page, cursor=mark + page.cursor) if page.cursor else page

    async def _run_here(self, key: Key, query: str, options: SearchOptions, inbound: Inbound) -> object:
        """A key that sees no remote gets a local search, which needs no session."""
        if options.federation == "local":
            return await self._run_locally(key, query, options)
        self._policy.check_route(inbound.via)
        remotes = self._remotes.under(key, paths.normalise(options.path_prefix or ""))
        if not (remotes or inbound.wants_snapshot or (options.cursor or "").startswith(PREFIX)):
            return await self._run_locally(key, query, options)
        question, budget = Question.of(query, options), self._policy.budget(inbound)
        finding = self._policy.first_part(budget) if options.detail == "full" else budget
        if not options.cursor:
            session, page = await self._begin(key, question, remotes, inbound, finding)
        elif (session := self._sessions.find(options.cursor, key, question)).remotes != remotes:
            raise void()
        elif inbound.validates_snapshot:
            await self._insist(session, budget, lambda source, share: source.validate(share))
            return _Answer([])
        else:
            page = await self._continue(session, options.cursor, finding)
        items, failures = [json.encode(hit) for _, hit in page.hits], page.failures
        if options.detail == "full":
            failures = await self._add_schemas(session, page, items, budget) | failures
        statuses = [SourceStatus(path, failures[path]) for path in sorted(failures)]
        snapshot = session.snapshot if inbound.wants_snapshot else None
        return _Answer(list(map(Raw, items)), page.cursor, bool(statuses), statuses or None, snapshot)

    async def _begin(
        self, key: Key, question: Question, remotes: list[Remote], inbound: Inbound, budget: Budget
    ) -> tuple[Session, Page]:
        lifetime = min(self._policy.settings.search_session_ttl_sec, inbound.session_ms / 1000)
        expires = self._policy.clock.seconds() + lifetime
        far = [RemoteSource(key, question, self._remotes, remote, expires) for remote in remotes]
        for source, remote in zip(far, remotes, strict=True):
            if not remote.has_key:
                source.give_up("unsupported")
        local = LocalSource(key, question, self._local, self._remotes)
        session = Session(key, question, remotes, [local, *far], expires, self._replicas.mark)
        for failed, error in await self._on_each(session, budget, Source.fill):
            failed.give_up(_reason(error))
        page = session.turn_page()
        only_remote = self._remotes.at(question.options.path_prefix or "") in remotes
        if only_remote and not page.hits and all(source.path in page.failures for source in far):
            reasons = ", ".join(f"{source.path}: {page.failures[source.path]}" for source in far)
            raise unavailable(f"Every source of this search failed ({reasons})", retryable=True)
        if page.cursor or inbound.wants_snapshot:
            session.serves_parent = inbound.wants_snapshot
            self._sessions.keep(session)
        return session, page

    async def _continue(self, session: Session, cursor: str, budget: Budget) -> Page:
        async def prepare(source: Source, share: Budget) -> None:
            await source.validate(share)
            if cursor == session.cursor:
                await source.fill(share)

        async with session.lock:
            await self._insist(session, budget, prepare)
            if cursor == session.cursor:
                return session.turn_page()
        if cursor not in session.pages:
            raise void()
        return session.pages[cursor]

    async def _insist(
        self, session: Session, budget: Budget, step: Callable[[Source, Budget], Awaitable[None]]
    ) -> None:
        """Once a page is out, leaving a source out would skip its hits, so any failure fails the request."""
        if errors := [error for _, error in await self._on_each(session, budget, step)]:
            if not all(error.retryable for error in errors):
                raise void()
            raise unavailable("A remote did not answer; send the same cursor again", retryable=True)

    async def _on_each(
        self, session: Session, budget: Budget, step: Callable[[Source, Budget], Awaitable[None]]
    ) -> list[tuple[Source, HtbpError]]:
        """Run `step` on the sources side by side, each with its share of the budget. Gives the failures."""
        errors: list[tuple[Source, HtbpError]] = []

        async def attempt(job: tuple[Source, int]) -> None:
            try:
                await step(job[0], evolve(budget, sources=job[1]))
            except HtbpError as error:
                errors.append((job[0], error))

        local, *far = session.sources
        far = [source for source, remote in zip(far, session.remotes, strict=True) if remote.has_key]
        jobs = [(local, 1), *zip(far, shares(budget.sources - 1, len(far)), strict=True)]
        await gather(attempt, jobs, self._policy.settings.search_concurrency + 1)
        return errors

    async def _add_schemas(
        self, session: Session, page: Page, items: list[bytes], budget: Budget
    ) -> dict[str, Status]:
        """Rewrites `items`. A hit whose schemas cannot be had stays compact, and its source has failed."""
        room = MAX_PAGE_BYTES - sum(map(len, items))

        async def complete(source: Source, share: Budget, job: tuple[int, Hit]) -> None:
            nonlocal room
            index, hit = job
            item = json.encode(replace(hit, tool=spec_of(await source.command(hit, share), is_full=True)))
            if len(item) - len(items[index]) > room:
                raise RemoteFailure("budget_exhausted", "The page is full")
            room, items[index] = room + len(items[index]) - len(item), item

        async def complete_all(source: Source, share: Budget) -> None:
            own = [(index, hit) for index, (origin, hit) in enumerate(page.hits) if origin is source]
            await gather(partial(complete, source, share), own, self._policy.settings.search_concurrency)

        errors = await self._on_each(session, budget, complete_all)
        return {source.path: _reason(error) for source, error in errors}


def _reason(error: HtbpError) -> Status:
    return error.reason if isinstance(error, RemoteFailure) else "unavailable"
