"""Which hosts may be remotes, how far a request may travel, and what it may spend."""

from typing import Any

from attrs import evolve

from xwbridge.storage.database import Database
from xwbridge.storage.records import Records
from xwbridge.storage.schema.federation import remote_hosts
from xwbridge.tree.federation.hops import Budget, Inbound, loop, too_many_hops
from xwbridge.tunables import Current, Tunables
from xwbridge.wire.shapes import Shape


class AddedHost(Shape, frozen=True):
    host: str
    updated_at: str


class Policy:
    def __init__(self, clock: Any, database: Database, instance_id: str, tunables: Current) -> None:
        self.clock, self.instance_id = clock, instance_id
        self._tunables = tunables
        self.added = Records(database, remote_hosts, AddedHost)

    @property
    def settings(self) -> Tunables:
        return self._tunables()

    @property
    def baseline(self) -> set[str]:
        return set(self.settings.remote_allowlist)

    def allows(self, host: str) -> bool:
        """`host` comes from `bare_host`."""
        return any(host == entry or host.endswith(f".{entry}") for entry in (*self.baseline, *self.added.all))

    def check_route(self, via: tuple[str, ...]) -> None:
        """Raises `RemoteFailure` unless a request that came this way may go further."""
        if self.instance_id in via:
            raise loop()
        if len(via) >= self.settings.max_hops:
            raise too_many_hops()

    def budget(self, inbound: Inbound, seconds: float | None = None) -> Budget:
        """By default the time of a search, which is also what a listing waits."""
        seconds = min(seconds or self.settings.search_deadline_ms / 1000, inbound.remaining_ms / 1000)
        sources = min(self.settings.search_max_sources, inbound.sources)
        return Budget(inbound.via, self.clock.seconds() + seconds, sources)

    def first_part(self, budget: Budget) -> Budget:
        """For the first of two steps, so that a slow remote leaves the others time for the second."""
        now = self.clock.seconds()
        return evolve(budget, deadline=now + (budget.deadline - now) * 0.6)


def shares(sources: int, count: int) -> list[int]:
    """Divide `sources` among `count` remotes. The last get none if there are too few."""
    return [sources // count + (index < sources % count) for index in range(count)]
