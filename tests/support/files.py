"""Fixtures that run one test on each place where files can be kept."""

import itertools
from contextlib import ExitStack

import pytest

from tests.support.cluster import shared_services
from tests.support.daemon import Daemon
from tests.support.htbp import Client
from tests.support.s3 import BUCKET, CREDENTIALS, SeaweedFS

LOCAL = pytest.param("local", id="local")
#: The whole shared stack: S3, PostgreSQL and Redis.
S3 = pytest.param("s3", marks=pytest.mark.programs, id="s3")
#: A bucket that the node itself mounts.
OWN_BUCKET = pytest.param("bucket", marks=pytest.mark.programs, id="bucket")

_numbers = itertools.count()


def unique(name):
    return f"{name}{next(_numbers)}"


class Place:
    """A daemon that is still to be started, and what a node's config must say to use its storage."""

    def __init__(self, request, name):
        self.name, self.prefix = name, unique("platform")
        self.s3 = None if name == "local" else request.getfixturevalue("seaweedfs")
        env, settings, storage = {}, {}, {}
        if name == "s3":
            env, settings = shared_services(*map(request.getfixturevalue, ("postgres", "redis")), self.s3)
            storage["s3"] = settings["storage"]["s3"] | {"prefix": self.prefix}
        directory = request.getfixturevalue("tmp_path_factory").mktemp("daemon")
        self.daemon = Daemon(directory, env, **settings | {"storage": storage})
        self.admin = Client(self.daemon)

    def config(self, prefix):
        if self.name != "bucket":
            return {"provider": "storage"}
        self.admin.set_secret("bucket", CREDENTIALS)
        where = {"endpoint": self.s3.endpoint, "bucket": BUCKET, "prefix": prefix}
        return {"provider": "s3", "authRef": "bucket", "providerConfig": where}

    def mount(self, kind, **config):
        """The path of a new node."""
        path = unique(kind)
        self.admin.mount(path, kind, **self.config(path), **config)
        return path

    def blob_count(self):
        """Of the platform's storage, unfinished ones included."""
        on_disk = sum(path.is_file() for path in (self.daemon.data_dir / "blobs").rglob("*"))
        return on_disk + (self.s3.count(f"{self.prefix}/") if self.s3 else 0)

    def fetch(self, url, **options):
        return self.daemon.http("GET", url, key=None, **options)


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with SeaweedFS(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture(scope="module")
def running():
    """Gives the started `Place` that a request's parameter names. A module's tests share it."""
    places = {}
    with ExitStack() as stack:

        def find(request, **settings):
            if request.param not in places:
                places[request.param] = Place(request, request.param)
                stack.enter_context(places[request.param].daemon)
                places[request.param].admin.configure(**settings)
            return places[request.param]

        yield find


def in_every_place(metafunc, *names):
    """Parametrise the `place` fixture, unless the test has chosen for itself."""
    chosen = any(mark.args[0] == "place" for mark in metafunc.definition.iter_markers("parametrize"))
    if "place" in metafunc.fixturenames and not chosen:
        metafunc.parametrize("place", names, indirect=True)


@pytest.fixture
def place(request, running):
    return running(request)
