"""Real daemons that share a PostgreSQL database, and Redis and S3 if they are given."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support import postgres, redis, s3
from tests.support.daemon import Daemon

ROOT_KEY = "cm9vdC1rZXktZm9yLXRlc3RzLXJvb3Qta2V5LWZvci0"
#: A takeover keeps a test waiting this long. Any less, and a loaded machine could depose a replica.
LEASE_SECONDS = 5

_numbers = itertools.count()


def shared_services(postgres_server, redis_server=None, seaweedfs=None):
    """The `env` and the settings of a daemon on a new database."""
    env = {postgres.URL_VARIABLE: postgres_server.new_database(), "XWBRIDGE_ROOT_KEY": ROOT_KEY}
    settings = {"database": {"url_env": postgres.URL_VARIABLE}, "cluster": {"lease_seconds": LEASE_SECONDS}}
    if redis_server:
        env[redis.URL_VARIABLE] = redis_server.url
        settings["redis"] = {"url_env": redis.URL_VARIABLE}
    if seaweedfs:
        env |= {"S3_ID": s3.KEY_ID, "S3_SECRET": s3.SECRET}
        where = {"endpoint": seaweedfs.endpoint, "bucket": s3.BUCKET, "prefix": f"cluster{next(_numbers)}"}
        variables = {"access_key_id_env": "S3_ID", "secret_access_key_env": "S3_SECRET"}
        settings["storage"] = {"s3": where | variables}
    return env, settings


class Replicas:
    """`with Replicas(directory, postgres, redis) as (first, second)` starts them at the same moment."""

    def __init__(self, directory, postgres, redis=None, seaweedfs=None, *, count=2, env=None, **settings):
        shared_env, shared = shared_services(postgres, redis, seaweedfs)
        storage = shared.get("storage", {}) | settings.get("storage", {})
        settings = shared | settings | {"storage": storage}
        settings["cluster"] = {"allow_local_files": not seaweedfs, **settings["cluster"]}
        self.daemons = [
            Daemon(directory / f"replica{number}", shared_env | (env or {}), **settings)
            for number in range(count)
        ]

    def __enter__(self):
        with ExitStack() as stack:
            for daemon in self.daemons:
                stack.push(daemon)
            with ThreadPoolExecutor() as pool:
                list(pool.map(Daemon.start, self.daemons))
            self._stack = stack.pop_all()
        return self.daemons

    def __exit__(self, *error):
        self._stack.close()


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, postgres, redis):
    """Two, with no agents, for a module's tests that leave them running."""
    with Replicas(tmp_path_factory.mktemp("cluster"), postgres, redis) as daemons:
        yield daemons
