"""The commands of `system/maintenance`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from msgspec import Meta
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from xwbridge.storage.cluster import Cluster
from xwbridge.storage.database import Database
from xwbridge.storage.direct import SQLITE_FILE, other_replicas, survey
from xwbridge.storage.workers import Workers
from xwbridge.system.instance import Instance, Journal, Operation, Plan
from xwbridge.system.revisions import AtRevision, check_revision
from xwbridge.system.services import DatabaseUrl, RedisUrl, blaming, try_redis
from xwbridge.tree.commands import Call, NoArguments, command
from xwbridge.tree.errors import conflict, invalid
from xwbridge.tree.node import Handler
from xwbridge.wire.shapes import timestamp

_STATUS = "{revision, database: {host, port, name, user}, redisConfigured, journal?}"


class Move(AtRevision, frozen=True):
    expected_instance_id: str
    database_url: DatabaseUrl


class SwitchRedis(AtRevision, frozen=True):
    redis_url: RedisUrl | None


class Rotate(AtRevision, frozen=True):
    expected_instance_id: str
    password: Annotated[str, Meta(min_length=24, max_length=512)]
    database_admin_url: DatabaseUrl | None = None

    def __post_init__(self) -> None:
        if not self.password.isprintable():
            raise ValueError("`password` holds a control character")


class MaintenanceCommands(Handler):
    """Move the database, switch Redis, and change the database's password"""

    def __init__(
        self,
        reactor: Any,
        instance: Instance,
        database: Database,
        cluster: Cluster,
        restart: Callable[[], None],
    ) -> None:
        self._reactor, self._instance, self._restart = reactor, instance, restart
        self._database, self._cluster = database, cluster
        self._worker = Workers(reactor, "maintenance", 1)
        self._busy = False

    @command("admin", effect="read", returns=_STATUS)
    async def status(self, arguments: NoArguments, call: Call) -> object:
        """Show the services in use, and how the last operation went."""
        return self._status()

    @command("admin", effect="destructive", returns=_STATUS)
    async def database(self, arguments: Move, call: Call) -> object:
        """Stop serving, copy everything to an empty PostgreSQL database, verify it, and serve from there.

        It answers once the move has begun; `status` answers again when it has ended.
        """
        self._check_instance(arguments.expected_instance_id)

        async def prepare() -> dict[str, Any]:
            with blaming("databaseUrl"):
                found = await self._worker.run(survey, arguments.database_url)
            if not found.is_empty:
                raise conflict("The database at `databaseUrl` is not empty")
            return self._planned("database", Plan(self._instance.database_url, arguments.database_url))

        return await self._begin(arguments, prepare)

    @command("admin", effect="destructive", returns=_STATUS)
    async def redis(self, arguments: SwitchRedis, call: Call) -> object:
        """Restart with another Redis, or with none if `redisUrl` is null."""

        async def prepare() -> dict[str, Any]:
            if arguments.redis_url:
                await try_redis(self._reactor, arguments.redis_url, self._instance.database_url)
            journal = Journal("redis", "complete", "done", timestamp(self._reactor.seconds()))
            return {"redis_url": arguments.redis_url or "", "journal": journal}

        return await self._begin(arguments, prepare)

    @command("admin", effect="destructive", returns=_STATUS)
    async def rotate_database_credentials(self, arguments: Rotate, call: Call) -> object:
        """Stop serving, give the daemon's role on PostgreSQL a new password, and serve again with it."""
        self._check_instance(arguments.expected_instance_id)
        if not (url := self._instance.database_url):
            raise invalid("The embedded database has no password")
        from xwbridge.storage.password import identify, with_password

        async def prepare() -> dict[str, Any]:
            role, server = await self._worker.run(identify, url)
            if admin_url := arguments.database_admin_url or "":
                with blaming("databaseAdminUrl"):
                    if (await self._worker.run(identify, admin_url))[1] != server:
                        raise invalid("`databaseAdminUrl` names another server than the instance's")
            plan = Plan(url, with_password(url, arguments.password), role, arguments.password, admin_url)
            return self._planned("database_credentials", plan)

        return await self._begin(arguments, prepare)

    async def _begin(self, arguments: AtRevision, prepare: Callable[[], Awaitable[dict[str, Any]]]) -> object:
        """`prepare` tests the arguments, and gives what to save."""
        check_revision(arguments.expected_revision, revision := self._instance.record.revision)
        if self._busy:
            raise conflict("Another operation has begun")
        self._busy = True
        try:
            others = await self._database.read(other_replicas, self._cluster.id)
            if others:
                raise conflict(
                    "Other replicas are running, and would keep the old address. Stop them, do this on the"
                    " last one, and start them again with the new address"
                )
            changes = await prepare()
        except Exception:
            self._busy = False
            raise
        # From here on, a caller who leaves must not leave a plan that nobody carries out.
        saved: Deferred[None] = Deferred()
        self._worker.run(self._instance.save, revision=revision + 1, **changes).addBoth(self._saved, saved)
        await saved
        return self._status()

    def _saved(self, outcome: Failure | None, waiter: Deferred[None]) -> None:
        if outcome is None:
            self._restart()
        else:
            self._busy = False
        waiter.callback(outcome)

    def _planned(self, operation: Operation, plan: Plan) -> dict[str, Any]:
        journal = Journal(operation, "running", "drain", timestamp(self._reactor.seconds()))
        return {"journal": journal, "plan": plan}

    def _check_instance(self, expected: str) -> None:
        if expected != self._instance.record.instance_id:
            raise conflict("This is another instance than `expectedInstanceId`")

    def _status(self) -> dict[str, object]:
        record, url = self._instance.record, self._instance.database_url
        database: dict[str, object] = {"host": "", "port": 0, "name": SQLITE_FILE, "user": ""}
        if url:
            from xwbridge.storage.password import describe

            database = describe(url)
        status = {"revision": record.revision, "database": database}
        status |= {"redisConfigured": bool(self._instance.redis_url)}
        return status | ({"journal": record.journal} if record.journal else {})
