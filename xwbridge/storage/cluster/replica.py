"""One of several daemons on a shared PostgreSQL database."""

import secrets
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import Connection
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from xwbridge.config import ClusterSettings, ConfigError
from xwbridge.storage.cluster import Cluster, leases, passes
from xwbridge.storage.cluster.claims import Claims
from xwbridge.storage.cluster.leases import Member, Silences
from xwbridge.storage.cluster.pulse import BEAT_SECONDS, Pulse
from xwbridge.storage.database import Database, StorageFailure
from xwbridge.storage.news import post_txn
from xwbridge.wire import websocket
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.waiting import Latch, spawn

if TYPE_CHECKING:
    from xwbridge.storage.cluster.bell import Bell

#: The id of the replica that is dialled follows, and then the kind of channel.
CHANNEL_PATH = "/~cluster/"
ID_FILE = "replica-id"

log = Logger()


class Replica(Cluster):
    """Start it before, and stop it after, whatever owns names. `listening` gives the daemon's own URL."""

    shared = True

    def __init__(
        self,
        reactor: Any,
        database: Database,
        data_dir: Path,
        settings: ClusterSettings,
        redis_url: str,
        listening: Callable[[], str],
    ) -> None:
        super().__init__()
        assert database.news
        self.id, self._key = secrets.token_hex(6), Ed25519PrivateKey.generate()
        self._bell = open_bell(reactor, redis_url) if redis_url else None
        self._reactor, self._database, self._news = reactor, database, database.news
        self._settings, self._listening, self._id_file = settings, listening, data_dir / ID_FILE
        self._pulse = Pulse(reactor, database, self._news, self.id, self._on_beat)
        self._members: Mapping[str, Member] = {}
        self._losses: dict[str, Latch[None]] = {}
        self._silences, self._last_beat = Silences(), 0.0
        self._introduced: Latch[None] = Latch()
        self._claims = Claims(reactor, database, self.id)
        # What is still to be written. A failure leaves it here, for the next beat.
        self._unannounced: set[str] = set()
        self._dead: list[Member] = []
        self._writing = False
        self._news.on_topics, self._news.spread = self._hear, self._spread
        self._news.refresh = self._pulse.when_fresh
        self.probes["lease"] = lambda: Deferred.fromCoroutine(self._probe())
        if self._bell:
            self.probes["redis"] = self._bell.probe

    def startService(self) -> None:
        super().startService()
        url = self._settings.advertise_url.rstrip("/") or _reachable(self._listening())
        me = Member(self.id, url, self._key.public_key().public_bytes_raw())
        earlier, position = self._database.at_start(self._join_txn, me)
        if self.has_local_files and not self._settings.allow_local_files and self._any_lives(earlier):
            self._database.at_start(leases.remove_txn, self.id)
            raise SystemExit(
                "xwbridge: another daemon serves this database, and neither could read the files that the"
                " other stores; configure [storage.s3], or set `cluster.allow_local_files`"
            )
        self._id_file.write_text(self.id)
        log.info("Joined as replica {id}, which the others reach at {url}", id=self.id, url=url)
        if self._bell:
            self._bell.start(self._on_ring)
        self._pulse.start()
        spawn(self._spread(position)).addCallback(self._introduced.fire)

    def stopService(self) -> Deferred[None]:
        super().stopService()
        self._pulse.stop()
        return Deferred.fromCoroutine(self._leave())

    async def claim(self, name: str) -> str:
        # Most names that are asked for have an owner, and reading that holds up no writer.
        owner = await self.owner(name)
        return owner if owner and owner != self.id else await self._claims.take("claim", name)

    async def owner(self, name: str) -> str | None:
        return await self._claims.lookups.submit(name)

    async def seize(self, name: str) -> None:
        await self._claims.take("seize", name)

    def release(self, name: str) -> None:
        self._claims.release(name)

    def on_replica_lost(self, callback: Callable[[], object]) -> None:
        self.subscribe(leases.LOST, callback)

    def fence(self, connection: Connection) -> None:
        leases.fence_txn(connection, self.id)

    def announce(self, topic: str) -> None:
        self._unannounced.add(topic)
        self._write_soon()

    async def dial(self, replica_id: str, kind: str) -> Channel:
        await self._introduced.wait()  # Until then, the others may not know our key.
        if replica_id not in self._members:
            await self._pulse.when(lambda: replica_id in self._members)
        if (member := self._members.get(replica_id)) is None:
            raise Disconnected("that replica is gone")
        url = f"ws{member.url.removeprefix('http')}{CHANNEL_PATH}{member.id}/{kind}"
        lost, shown = self.when_lost(member.id), passes.issue(self._key, self.id, member.id)
        channel = await websocket.connect(self._reactor, url, {"Authorization": f"Bearer {shown}"})
        channel.close_when(lost)
        return channel

    def identify(self, shown: str) -> str | None:
        """The running replica whose pass this is."""
        return passes.holder(shown, self._members, self.id)

    def when_lost(self, replica_id: str) -> Latch[None]:
        return self._losses.setdefault(replica_id, Latch())

    async def _probe(self) -> None:
        await self._pulse.when_fresh()
        if self.deposed.fired or not self._news.fresh:
            raise StorageFailure("the lease is not being renewed")

    def _join_txn(self, connection: Connection, me: Member) -> tuple[dict[str, Member], int]:
        # We hold this directory's lock, so whoever last ran in it is dead, whatever its lease says.
        with suppress(FileNotFoundError):
            leases.remove_txn(connection, self._id_file.read_text())
        return leases.members_txn(connection), leases.join_txn(connection, me)

    def _any_lives(self, members: Mapping[str, Member]) -> bool:
        """Blocks until one of them renews its lease, or all have let it run out."""
        deadline = time.monotonic() + self._settings.lease_seconds
        while members and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS)
            now = self._database.at_start(leases.members_txn)
            members = {id: member for id, member in members.items() if id in now}
            if any(now[id].beats != member.beats for id, member in members.items()):
                return True
        return False

    async def _leave(self) -> None:
        with suppress(StorageFailure):  # The lease then runs out.
            await self._database.write(leases.remove_txn, self.id)
        if self._bell:
            self._bell.ring(self.id)
            await self._bell.stop()

    def _on_beat(self, members: Mapping[str, Member] | None) -> None:
        now = self._reactor.seconds()
        elapsed, self._last_beat = min(now - self._last_beat, 2 * BEAT_SECONDS), now
        if members is None:
            self._silences.reset()
            return
        self._members = members
        for id in self._losses.keys() - members.keys():
            self._losses.pop(id).fire(None)
        if self.id in members:
            self._dead = self._silences.observe(members, elapsed, self._settings.lease_seconds)
            self._claims.retry_releases()
            self._write_soon()
        elif not self.deposed.fired:
            log.error("The other replicas took this one for dead, so it starts afresh")
            self.deposed.fire(None)

    def _write_soon(self) -> None:
        if self.running and not self._writing and (self._unannounced or self._dead):
            self._writing = True
            spawn(self._write_arrears())

    async def _write_arrears(self) -> None:
        try:
            await self._announce_all()
            await self._remove_dead()
        except StorageFailure:
            return
        finally:
            self._writing = False
        self._write_soon()

    async def _announce_all(self) -> None:
        if topics := self._unannounced:
            self._unannounced = set()
            try:
                await self._database.write(post_txn, [(topic, None) for topic in topics])
            except StorageFailure:
                self._unannounced |= topics
                raise
            self._ring()

    async def _remove_dead(self) -> None:
        dead, self._dead = self._dead, []
        for member in dead:
            if await self._database.write(leases.remove_txn, member.id, member.beats):
                log.warn("Replica {id} has stopped renewing its lease, and is taken for dead", id=member.id)
                self._ring()

    def _hear(self, topics: Iterable[str] | None) -> None:
        for topic in list(self._subscribers) if topics is None else topics:
            self._tell(topic)

    async def _spread(self, position: int) -> None:
        self._ring()
        await self._pulse.when_all_have(position)

    def _on_ring(self, sender: str) -> None:
        if sender != self.id:
            self._pulse.hurry()

    def _ring(self) -> None:
        self._pulse.hurry()
        if self._bell:
            self._bell.ring(self.id)


def open_bell(reactor: Any, url: str) -> "Bell":
    try:
        from xwbridge.storage.cluster.bell import Bell
    except ImportError:
        raise ConfigError("Redis needs an extra: pip install 'xwbridge[redis]'") from None
    return Bell(reactor, url)


def _reachable(listening: str) -> str:
    if listening.startswith("unix:"):
        raise SystemExit("xwbridge: replicas cannot dial a Unix socket; set `cluster.advertise_url`")
    parts = urlsplit(listening)
    anywhere = parts.hostname in ("0.0.0.0", "::")
    return f"{parts.scheme}://{socket.gethostname()}:{parts.port}" if anywhere else listening
