"""What callers have learned about a path, ranked by their votes."""

import secrets
import string
from collections import Counter
from typing import Any, Literal

from msgspec.structs import asdict, replace

from xwbridge.access.keys import Key
from xwbridge.storage.database import Database
from xwbridge.storage.records import Records
from xwbridge.storage.schema import records
from xwbridge.tree import permissions
from xwbridge.tree.errors import HtbpError, invalid, not_found
from xwbridge.tree.registry import Registry
from xwbridge.wire.shapes import Shape, Strict, timestamp

MAX_TITLE, MAX_DETAIL = 80, 500
MAX_PER_OWNER_AND_PATH, MAX_PER_OWNER = 10, 2000
BURIED_AT = -3
SHOWN_IN_HELP = 5


class Submission(Strict, frozen=True):
    title: str
    detail: str


class Ballot(Strict, frozen=True):
    vote: Literal["up", "down", "clear"]


class View(Shape, frozen=True):
    id: str
    title: str
    by: str
    at: str
    up: int
    down: int
    score: int


class _Entry(Shape, frozen=True):
    id: str
    path: str
    title: str
    detail: str
    by: str
    at: str
    votes: dict[str, Literal["up", "down"]]

    def view(self) -> View:
        count = Counter(self.votes.values())
        return View(
            self.id, self.title, self.by, self.at, count["up"], count["down"], count["up"] - count["down"]
        )


class Feedback:
    def __init__(self, clock: Any, database: Database, registry: Registry) -> None:
        self._clock, self._registry = clock, registry
        self._by_path: dict[str, dict[str, _Entry]] = {}
        self._per_owner: Counter[str] = Counter()
        self._stored = Records(database, records.feedback, _Entry, self._changed)
        for id, entry in self._stored.all.items():
            self._changed(id, None, entry)

    def top(self, path: str) -> list[View]:
        """For help and search, which have checked that the caller reads the path."""
        return self._ranked(path, buried=False)[:SHOWN_IN_HELP] if path in self._by_path else []

    def searchable(self, path: str) -> str:
        return " ".join(f"{view.title} {self._stored.all[view.id].detail}" for view in self.top(path))

    def entries(self, key: Key, path: str, *, buried: bool) -> list[View]:
        self._require(key, "read", path)
        return self._ranked(path, buried=buried)

    def get(self, key: Key, path: str, id: str) -> object:
        self._require(key, "read", path)
        entry = self._entry(path, id)
        return asdict(entry.view()) | {"path": path, "detail": entry.detail}

    async def submit(self, key: Key, path: str, given: Submission) -> object:
        self._require(key, "call", path)
        if self._registry.owner(path) is None:
            raise not_found()
        title, detail, at = given.title.strip(), given.detail.strip(), timestamp(self._clock.seconds())
        if not 0 < len(title) <= MAX_TITLE or not 0 < len(detail) <= MAX_DETAIL:
            raise invalid(f"`title` takes 1 to {MAX_TITLE} characters, and `detail` 1 to {MAX_DETAIL}")
        id = ""

        def decide() -> dict[str, _Entry]:
            nonlocal id
            self._check_quota(key.account, path)
            while not id or id in self._stored.all:
                id = "fb_" + "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(6))
            return {id: _Entry(id, path, title, detail, key.account, at, {})}

        await self._stored.change(decide)
        return {"id": id, "path": path, "title": title, "at": at}

    async def vote(self, key: Key, path: str, id: str, ballot: Ballot) -> View:
        self._require(key, "call", path)

        def decide() -> dict[str, _Entry]:
            entry = self._entry(path, id)
            votes = {owner: vote for owner, vote in entry.votes.items() if owner != key.account}
            if ballot.vote != "clear":
                votes[key.account] = ballot.vote
            return {id: replace(entry, votes=votes)}

        await self._stored.change(decide)
        return self._entry(path, id).view()

    async def delete(self, key: Key, path: str, id: str) -> None:
        self._require(key, "admin", path)
        await self._stored.change(lambda: {self._entry(path, id).id: None})

    def _require(self, key: Key, action: str, path: str) -> None:
        if not path:
            raise not_found("The root takes no feedback")
        permissions.require(key, action, permissions.governing_node(self._registry, path), path)

    def _entry(self, path: str, id: str) -> _Entry:
        if (entry := self._by_path.get(path, {}).get(id)) is None:
            raise not_found("This path has no such feedback")
        return entry

    def _ranked(self, path: str, *, buried: bool) -> list[View]:
        views = [entry.view() for entry in self._by_path.get(path, {}).values()]
        views.sort(key=lambda view: (view.score, view.at, view.id), reverse=True)
        return [view for view in views if buried or view.score > BURIED_AT]

    def _check_quota(self, owner: str, path: str) -> None:
        here = sum(entry.by == owner for entry in self._by_path.get(path, {}).values())
        if here >= MAX_PER_OWNER_AND_PATH or self._per_owner[owner] >= MAX_PER_OWNER:
            limits = f"{MAX_PER_OWNER_AND_PATH} entries on one path, and {MAX_PER_OWNER} in all"
            raise HtbpError("rate_limited", f"One owner may have {limits}")

    def _changed(self, id: str, old: _Entry | None, new: _Entry | None) -> None:
        if old:
            self._per_owner[old.by] -= 1
            del self._by_path[old.path][id]
            if not self._by_path[old.path]:
                del self._by_path[old.path]
        if new:
            self._per_owner[new.by] += 1
            self._by_path.setdefault(new.path, {})[id] = new
        if entry := new or old:
            self._registry.announce(entry.path)
