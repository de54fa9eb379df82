import gc
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from hypothesis import settings
from twisted.logger import formatEvent, globalLogPublisher

from tests.support import scripted_agent
from tests.support.app import App
from tests.support.cluster import replicas  # noqa: F401
from tests.support.daemon import Daemon
from tests.support.files import place, running, seaweedfs  # noqa: F401
from tests.support.frames import every_frame_follows_its_schema  # noqa: F401
from tests.support.gateway import admin, root, upstream  # noqa: F401
from tests.support.postgres import postgres  # noqa: F401
from tests.support.real_agents import model  # noqa: F401
from tests.support.redis import redis  # noqa: F401
from tests.support.tree import parts  # noqa: F401

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture
def start_daemon(tmp_path):
    """Starts daemons with the given `env` and settings. A traceback in a log fails the test."""
    numbers = itertools.count()
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Daemon(tmp_path / f"daemon{next(numbers)}", **options))


@pytest.fixture(scope="session")
def bridge(tmp_path_factory):
    """One daemon for all the tests that leave it as it was. Its agents `first` and `second` are scripted."""
    directory = tmp_path_factory.mktemp("bridge")
    # Under this name the agent is known to send nothing after its result, so turns end at once.
    agent = scripted_agent.settings(directory / "agent", "--name", "gemini")
    (directory / "projects").mkdir()
    settings = {"providers": {"first": agent, "second": agent}, "workspace_roots": [directory / "projects"]}
    with Daemon(directory, **settings) as daemon:
        for provider in settings["providers"]:
            App(daemon).wait_until_ready(provider)
        yield daemon


@pytest.fixture
def thread(bridge):
    return App(bridge).thread("first")


@pytest.fixture
def meanwhile():
    """Runs a function on another thread, and gives its future."""
    with ThreadPoolExecutor() as pool:
        yield pool.submit


@pytest.fixture(autouse=True)
def no_unhandled_failures():
    """A failed Deferred that nobody handles is only logged, and only once it is collected."""
    failures = []

    def observe(event):
        if "log_failure" in event:
            failures.append(f"{formatEvent(event)}\n{event['log_failure'].getTraceback()}")

    globalLogPublisher.addObserver(observe)
    yield
    gc.collect(1)
    globalLogPublisher.removeObserver(observe)
    assert not failures, "\n".join(failures)
