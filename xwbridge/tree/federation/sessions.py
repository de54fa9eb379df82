"""Federated searches that have more pages, or that a parent gateway may want confirmed."""

import secrets
from collections import Counter
from typing import Any, NamedTuple

from xwbridge.access.keys import Key
from xwbridge.tree.errors import HtbpError, invalid
from xwbridge.tree.federation.hops import Status
from xwbridge.tree.federation.remote import Remote
from xwbridge.tree.federation.sources import Question, Source
from xwbridge.tree.search.hits import Hit
from xwbridge.wire.lock import Lock

PREFIX = "fsc1_"
MAX_PER_KEY, MAX_SESSIONS = 64, 256
MAX_HELD_HITS = 30_000
#: A session keeps the pages of its latest hits, so that their cursors can be repeated.
MAX_REPEATABLE_HITS = 400
#: A session unused for this long gives way to a new one, once a quota is full.
IDLE_SECONDS = 10

_ID_LENGTH = len(PREFIX) + 20


class Page(NamedTuple):
    hits: list[tuple[Source, Hit]]
    failures: dict[str, Status]
    cursor: str | None


def void() -> HtbpError:
    return invalid("This cursor is out of date or from another search; start again without it")


class Session:
    def __init__(
        self,
        key: Key,
        question: Question,
        remotes: list[Remote],
        sources: list[Source],
        expires: float,
        mark: str = "",
    ) -> None:
        """`mark` names the replica that holds it."""
        self.key, self.question, self.remotes, self.sources = key, question, remotes, sources
        self.expires, self.used = expires, 0.0
        self.serves_parent = False
        self.lock = Lock()
        self.id = (PREFIX + mark + secrets.token_urlsafe(15))[:_ID_LENGTH]
        self.snapshot = self._handle()
        #: The pages that were given, by the cursor that asked for each; and the cursor of the one to come.
        self.pages: dict[str, Page] = {}
        self.cursor: str | None = None
        #: About how many hits it keeps in memory.
        self.held = 0
        self._taken: Counter[tuple[int, str]] = Counter()

    def turn_page(self) -> Page:
        """The best band's hits, taken from the sources in turn. They have been filled."""
        band = max(source.band for source in self.sources)
        hits: list[tuple[Source, Hit]] = []
        while band and len(hits) < self.question.limit:
            ready = (source for source in self.sources if source.band == band)
            if not (source := min(ready, key=lambda each: self._taken[band, each.path], default=None)):
                break
            self._taken[band, source.path] += 1
            hits.append((source, source.waiting.popleft()))
        asked = self.cursor
        self.cursor = self._handle() if any(source.waiting for source in self.sources) else None
        failures = {path: status for source in self.sources for path, status in source.failures.items()}
        page = Page(hits, failures, self.cursor)
        if asked:
            self.pages[asked] = page
        if len(self.pages) * self.question.limit > MAX_REPEATABLE_HITS:
            del self.pages[next(iter(self.pages))]
        self.held = sum(len(each.waiting) for each in self.sources) + len(self.pages) * self.question.limit
        return page

    def _handle(self) -> str:
        return self.id + secrets.token_urlsafe(9)


class Sessions:
    def __init__(self, clock: Any) -> None:
        self._clock = clock
        #: The least recently used first.
        self._open: dict[str, Session] = {}

    def find(self, handle: str, key: Key, question: Question) -> Session:
        """Raises `invalid_argument`."""
        session = self._open.get(handle[:_ID_LENGTH])
        if (
            session is None
            or (session.key.id, session.key.scopes.listed) != (key.id, key.scopes.listed)
            or session.question != question
            or session.expires <= self._clock.seconds()
            or not (handle in (session.snapshot, session.cursor) or handle in session.pages)
        ):
            raise void()
        self._touch(session)
        return session

    def keep(self, session: Session) -> None:
        """Raises `rate_limited` if no other session can give way."""
        now = self._clock.seconds()
        self._open = {id: other for id, other in self._open.items() if other.expires > now}
        while rivals := self._rivals(session.key):
            # A parent has quotas of its own, and all its callers come here under one key.
            spare = (other for other in rivals if other.serves_parent or now - other.used >= IDLE_SECONDS)
            if (oldest := next(spare, None)) is None:
                message = f"Too many searches are open; wait {IDLE_SECONDS} s, or set `federation` to `local`"
                raise HtbpError("rate_limited", message, retryable=True)
            del self._open[oldest.id]
        self._touch(session)

    def _rivals(self, key: Key) -> list[Session]:
        """Those that fill a quota which this key needs."""
        every = list(self._open.values())
        if len(own := [session for session in every if session.key.id == key.id]) >= MAX_PER_KEY:
            return own
        return every if len(every) >= MAX_SESSIONS or sum(s.held for s in every) > MAX_HELD_HITS else []

    def _touch(self, session: Session) -> None:
        self._open.pop(session.id, None)
        self._open[session.id], session.used = session, self._clock.seconds()
