"""The storage back ends that exist, and which is active. It keeps `Backends` in step with that."""

import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from xwbridge.access.rings import key_id
from xwbridge.access.vault import Vault
from xwbridge.storage.backends import LOCAL, S3, Backends
from xwbridge.storage.blobs import Blobs
from xwbridge.storage.database import Database
from xwbridge.storage.records import Records
from xwbridge.storage.s3.bucket import Bucket
from xwbridge.storage.s3.client import Location, S3Client
from xwbridge.storage.schema import management
from xwbridge.system.revisions import check_revision
from xwbridge.system.storage.shapes import Activate, Backend, Catalogue, Connection, Rekey, Seen, Trial
from xwbridge.system.storage.trial import try_out
from xwbridge.tree.errors import conflict, invalid, not_found
from xwbridge.wire import json

MAX_BACKENDS = 100

_ROW = "instance"

log = Logger()


class Buckets:
    """Make it before the reactor runs. `provided` are the back ends of the deployment: `local`, and `s3`."""

    def __init__(
        self, clock: Any, database: Database, vault: Vault, s3: S3Client, provided: Mapping[str, Blobs]
    ) -> None:
        self._clock, self._s3, self._provided, self._ring = clock, s3, provided, vault.encryption
        self._prefix = f"xwbridge/{vault.instance_id}"  # Instances may share a bucket.
        self.backends = Backends(clock, database, provided, S3 if S3 in provided else LOCAL)
        self._default = self.backends.active
        #: For `/readyz`: the active back end's, if that is a bucket. It is changed in place.
        self.probes: dict[str, Callable[[], Deferred[Any]]] = {}
        self._stored = Records(database, management.backends, Catalogue, self._load)
        vault.watch(self._load)
        self._load()

    @property
    def catalogue(self) -> Catalogue:
        return self._stored.all.get(_ROW) or Catalogue()

    def find(self, id: str) -> Backend:
        stored = self.catalogue.backends.get(id)
        if blobs := self._provided.get(id):
            where = blobs.location if isinstance(blobs, Bucket) else Location("", "", "", "", "")
            return replace(
                stored or Backend(id), endpoint=where.endpoint, bucket=where.bucket, region=where.region
            )
        if stored is None or not stored.sealed:
            raise not_found("There is no such storage back end")
        return stored

    def ids(self) -> list[str]:
        return [*self._provided, *(id for id, each in self.catalogue.backends.items() if each.sealed)]

    async def add(self, name: str, connection: Connection) -> str:
        id = str(uuid.uuid4())
        await self._change(lambda: self._with(id, self._new(id, name.strip(), connection)))
        return id

    async def adopt(self, connection: Connection) -> str:
        """Test, add and activate a bucket. Raises `HtbpError`, having stored nothing."""
        id = str(uuid.uuid4())
        trial = await self._passed_trial(id, self._new(id, connection.bucket, connection))

        def decide() -> Catalogue:
            tested = replace(self._new(id, connection.bucket, connection), trial=trial)
            return _activated(self._with(id, tested), id)

        await self._change(decide)
        return id

    async def test(self, seen: Seen) -> None:
        self._as_seen(seen)
        trial = await try_out(self._clock, self.backends[seen.id])
        if trial.problem:
            log.warn(
                "The storage back end {id} failed its test: {problem}", id=seen.id, problem=trial.problem
            )
        await self._change(lambda: self._revised(seen, trial=trial))

    async def activate(self, asked: Activate) -> None:
        def decide() -> Catalogue:
            backend = self._as_seen(asked)
            check_revision(asked.expected_active_revision, self.catalogue.active_revision, "active revision")
            if not backend.validated:
                problem = backend.trial.problem if backend.trial else "run `test` first"
                raise invalid(f"This back end has not passed its test: {problem}")
            return _activated(self.catalogue, asked.id)

        await self._change(decide)

    async def rekey(self, asked: Rekey) -> None:
        old = self.own(asked)
        trial = await self._passed_trial(asked.id, replace(old, sealed=self._seal(asked.id, asked)))
        fields = {"trial": trial, "credential_generation": old.credential_generation + 1}
        # Sealed anew, since the active key may have changed during the test.
        await self._change(lambda: self._revised(asked, sealed=self._seal(asked.id, asked), **fields))

    def remove(self, id: str, check: Callable[[], object]) -> Deferred[None]:
        """`check` may raise to refuse."""

        def decide() -> Catalogue:
            check()
            kept = {other: each for other, each in self.catalogue.backends.items() if other != id}
            return replace(self.catalogue, backends=kept)

        return self._change(decide)

    def own(self, seen: Seen) -> Backend:
        """One that was added through the API, which alone the API may re-key or delete."""
        backend = self._as_seen(seen)
        if seen.id in self._provided:
            raise conflict(f"The back end `{seen.id}` comes with the deployment; change it there")
        return backend

    async def references(self) -> Counter[str]:
        return Counter(key_id(each.sealed) for each in self.catalogue.backends.values() if each.sealed)

    async def renew(self) -> int:
        renewed: dict[str, Backend] = {}

        def decide() -> Catalogue:
            renewed.clear()
            for id, each in self.catalogue.backends.items():
                if each.sealed and not self._ring.is_current(each.sealed):
                    renewed[id] = replace(each, sealed=self._ring.renewed(_context(id), each.sealed))
            return replace(self.catalogue, backends=self.catalogue.backends | renewed)

        await self._change(decide)
        return len(renewed)

    def _change(self, decide: Callable[[], Catalogue]) -> Deferred[None]:
        return self._stored.change(lambda: {_ROW: decide()})

    def _as_seen(self, seen: Seen) -> Backend:
        backend = self.find(seen.id)
        check_revision(seen.expected_revision, backend.revision)
        return backend

    def _revised(self, seen: Seen, **fields: object) -> Catalogue:
        return self._with(
            seen.id, replace(self._as_seen(seen), revision=seen.expected_revision + 1, **fields)
        )

    def _with(self, id: str, backend: Backend) -> Catalogue:
        if len(backends := self.catalogue.backends | {id: backend}) > MAX_BACKENDS:
            raise conflict(f"There may be at most {MAX_BACKENDS} storage back ends")
        return replace(self.catalogue, backends=backends)

    def _new(self, id: str, name: str, given: Connection) -> Backend:
        return Backend(name, given.endpoint.strip(), given.bucket, given.region, self._seal(id, given))

    def _seal(self, id: str, given: Connection | Rekey) -> bytes:
        credentials = given.access_key_id.strip(), given.secret_access_key.strip()
        return self._ring.encrypt(_context(id), json.encode(credentials))

    async def _passed_trial(self, id: str, backend: Backend) -> Trial:
        bucket = self._open(id, backend)
        assert bucket
        trial = await try_out(self._clock, bucket)
        if trial.problem:
            raise invalid(f"The bucket cannot be used: {trial.problem}")
        return trial

    def _open(self, id: str, backend: Backend) -> Bucket | None:
        if (plain := self._ring.decrypt(_context(id), backend.sealed)) is None:
            return None
        key, secret = json.decode(plain, tuple[str, str])
        location = Location(backend.endpoint, backend.bucket, backend.region, key, secret)
        return Bucket(self._s3, location, self._prefix)

    def _load(self, *_: object) -> None:
        opened = {id: self._open(id, each) for id, each in self.catalogue.backends.items()}
        self.backends.stores = {**self._provided, **{id: each for id, each in opened.items() if each}}
        self.backends.active = self.catalogue.active or self._default
        self.probes.clear()
        if self.backends.active != LOCAL:
            self.probes[S3] = lambda: Deferred.fromCoroutine(self._probe())

    async def _probe(self) -> None:
        if isinstance(active := self.backends[self.backends.active], Bucket):
            await active.probe()


def _activated(catalogue: Catalogue, id: str) -> Catalogue:
    return replace(catalogue, active=id, active_revision=catalogue.active_revision + 1)


def _context(id: str) -> str:
    return f"storage back end {id}"
