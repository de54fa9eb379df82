"""Set-up and recovery: test the services that are offered, and adopt them."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from xwbridge.access.keys import Keyring
from xwbridge.access.root_key import WrongRootKey
from xwbridge.access.scopes import ACTIONS, Scope
from xwbridge.access.vault import Backup, UnfitBackup, Vault, restore
from xwbridge.config import ConfigError
from xwbridge.storage.database import Database
from xwbridge.storage.direct import Contents, Unusable, other_replicas, survey
from xwbridge.storage.s3.bucket import Bucket, configured_bucket
from xwbridge.storage.s3.client import Location, S3Client
from xwbridge.storage.workers import Workers
from xwbridge.system.config import Configuration
from xwbridge.system.instance import Instance
from xwbridge.system.readiness import misfit
from xwbridge.system.services import DatabaseUrl, RedisUrl, blaming, try_redis
from xwbridge.system.storage.catalogue import Buckets
from xwbridge.system.storage.shapes import Connection
from xwbridge.system.storage.trial import try_out
from xwbridge.tree.errors import conflict
from xwbridge.tunables import Tunables
from xwbridge.wire.http import HttpClient
from xwbridge.wire.shapes import Strict

#: A replica that runs renews its lease several times in this long.
RENEWAL_SECONDS = 1.5


class Configure(Strict, frozen=True):
    database_url: DatabaseUrl | None = None
    storage: Connection | None = None
    redis_url: RedisUrl | None = None
    settings: Tunables | None = None


class Recover(Configure, frozen=True):
    backup: Backup | None = None


class Installer:
    """Its methods raise `HtbpError`. One may run at a time, and the daemon restarts after a success."""

    def __init__(self, reactor: Any, instance: Instance, worker: Workers) -> None:
        self._reactor, self._instance, self._worker = reactor, instance, worker
        self._s3 = S3Client(reactor, worker, HttpClient(reactor))

    def defaults(self) -> dict[str, object]:
        url, s3 = self._instance.database_url, self._instance.settings.storage.s3
        shown: dict[str, object] = {
            "databaseConfigured": bool(url),
            "storageConfigured": s3 is not None,
            "redisConfigured": bool(self._instance.redis_url),
        }
        if url:
            from xwbridge.storage.password import describe

            shown["databaseHost"] = describe(url)["host"]
        if s3:
            shown["storage"] = {"endpoint": s3.endpoint, "bucket": s3.bucket, "region": s3.region}
        return shown

    async def configure(self, given: Configure) -> str:
        """Makes a new instance, and returns an admin key."""
        instance, url = self._instance, given.database_url or self._instance.database_url
        if url and not (await self._survey(url)).is_empty and url != instance.record.installing:
            raise conflict(
                "The database is not empty. To join its instance, start without --setup; to take it over,"
                " use `xwbridge pair --recover` and /~setup/recover"
            )
        await self._try_others(given, url)
        await self._worker.run(instance.save, installing=url)
        async with self._opened(url) as database:
            vault = await self._worker.run(Vault, self._reactor, database, instance.data_dir)
            await self._adopt_others(given, database, vault)
            keyring = await self._worker.run(Keyring, self._reactor, database, instance.data_dir)
            _, secret = await keyring.create("user:admin", (Scope("**", ACTIONS),), description="From set-up")
        await self._finish(given, vault)
        return secret

    async def recover(self, given: Recover) -> None:
        url = given.database_url or self._instance.database_url
        found = await self._survey(url)
        if problem := misfit(found, self._instance.record.instance_id):
            raise conflict(f"Not recovered: {problem}")
        if found.instance_id is None:
            raise conflict("The database holds no instance")
        if given.backup and given.backup.instance_id != found.instance_id:
            raise conflict("The backup belongs to another instance")
        await self._try_others(given, url)
        async with self._opened(url) as database:
            vault = await self._worker.run(self._unlock, database, given.backup)
            await self._adopt_others(given, database, vault)
        await self._finish(given, vault)

    async def _survey(self, url: str) -> Contents:
        with blaming("databaseUrl"):
            try:
                return await self._worker.run(survey, self._instance.place(url))
            except Unusable as error:
                if url:
                    raise
                raise conflict(f"{error}; bring it back with `xwbridge restore`") from None

    @asynccontextmanager
    async def _opened(self, url: str) -> AsyncIterator[Database]:
        with blaming("databaseUrl"):
            database = await self._worker.run(Database, self._reactor, self._instance.data_dir, url)
        try:
            yield database
        except ConfigError as error:
            raise conflict(str(error)) from None
        finally:
            await self._worker.run(database.close)

    def _unlock(self, database: Database, backup: Backup | None) -> Vault:
        data_dir = self._instance.data_dir
        try:
            return Vault(self._reactor, database, data_dir)
        except WrongRootKey:
            if backup is None:
                raise conflict("The root key does not open the database's keys; send a `backup`") from None
        if before := database.at_start(other_replicas):
            time.sleep(RENEWAL_SECONDS)
            if database.at_start(other_replicas) != before:
                raise conflict("Other replicas are running; give this one their XWBRIDGE_ROOT_KEY instead")
        try:
            restore(database, data_dir, backup)
        except UnfitBackup as error:
            raise conflict(str(error)) from None
        return Vault(self._reactor, database, data_dir)

    async def _try_others(self, given: Configure, database_url: str) -> None:
        if redis_url := given.redis_url or (database_url and self._instance.redis_url):
            await try_redis(self._reactor, redis_url, database_url)
        with blaming("storage"):
            if (bucket := self._bucket(given)) and (
                problem := (await try_out(self._reactor, bucket)).problem
            ):
                raise Unusable(problem)

    def _bucket(self, given: Configure) -> Bucket | None:
        if s3 := given.storage:
            credentials = s3.access_key_id.strip(), s3.secret_access_key.strip()
            location = Location(s3.endpoint.strip(), s3.bucket, s3.region, *credentials)
            return Bucket(self._s3, location, "xwbridge/setup")
        configured = self._instance.settings.storage.s3
        return configured_bucket(self._s3, configured) if configured else None

    async def _adopt_others(self, given: Configure, database: Database, vault: Vault) -> None:
        if given.storage:
            buckets = await self._worker.run(Buckets, self._reactor, database, vault, self._s3, {})
            await buckets.adopt(given.storage)
        if given.settings:
            await (await self._worker.run(Configuration, database)).adopt(given.settings)

    async def _finish(self, given: Configure, vault: Vault) -> None:
        urls = {"database_url": given.database_url, "redis_url": given.redis_url}
        await self._worker.run(self._instance.save, instance_id=vault.instance_id, installing=None, **urls)
