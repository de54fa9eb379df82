"""Whether an instance can serve, and if not, what it waits for."""

from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from attrs import frozen

from xwbridge.access import root_key
from xwbridge.access.vault import Vault
from xwbridge.config import ConfigError
from xwbridge.storage.cluster import replica
from xwbridge.storage.database import Database
from xwbridge.storage.direct import SQLITE_FILE, Contents, Unusable, survey
from xwbridge.system.instance import Instance
from xwbridge.system.pairing import Mode

State = Literal["setup", "installing", "ready", "recovery"]


@frozen
class Obstacle:
    state: State
    #: The check of `/readyz` that fails.
    check: Literal["setup", "maintenance", "database", "keys"]
    #: For the log alone.
    cause: str

    @property
    def mode(self) -> Mode | None:
        """What a pairing token would be for."""
        if self.state == "ready":
            return None
        return "recovery" if self.state == "recovery" else "setup"


def find_obstacle(reactor: Any, instance: Instance, wants_setup: bool) -> Obstacle | None:
    """Blocks. With none, the instance exists from then on. Raises `ConfigError` if waiting cannot help."""
    record, url = instance.record, instance.database_url
    if record.plan:
        return Obstacle("ready", "maintenance", "writes are stopped for maintenance")
    existed = bool(record.instance_id) or (record.installing is None and _has_traces(instance.data_dir))
    if not existed and (wants_setup or record.installing is not None):
        return Obstacle("setup", "setup", "this instance has not been set up")
    if instance.redis_url and not url:
        raise ConfigError("[redis] carries news between replicas, which need PostgreSQL in [database]")
    if existed or url:
        try:
            found = survey(instance.place(url))
        except Unusable as error:
            return Obstacle("recovery" if existed else "installing", "database", str(error))
        if problem := misfit(found, record.instance_id):
            return Obstacle("recovery", "database", problem)
    with closing(Database(reactor, instance.data_dir, url)) as database:
        try:
            instance_id = Vault(reactor, database, instance.data_dir).instance_id
        except root_key.WrongRootKey as error:
            return Obstacle("recovery", "keys", str(error))
    if not record.instance_id:
        instance.save(instance_id=instance_id)
    return None


def misfit(found: Contents, instance_id: str) -> str | None:
    """Why this is not the instance's database. One that has no id yet may take any that is in use."""
    if found.has_moved:
        return "the database has been moved; give this daemon its new address"
    if not instance_id or found.instance_id == instance_id:
        return None
    if found.instance_id:
        return "the database belongs to another instance"
    return "the database holds no instance; to fill a new one, use system/maintenance/database"


def _has_traces(data_dir: Path) -> bool:
    """Whether an instance has run here, though its record is lost."""
    paths = (data_dir / name for name in (SQLITE_FILE, root_key.FILE, replica.ID_FILE))
    return any(path.is_file() and path.stat().st_size for path in paths)
