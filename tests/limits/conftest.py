import resource

import pytest

from tests.support import scripted_agent
from tests.support.app import App
from tests.support.daemon import Daemon

MEMORY_CAP = 1500 << 20


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """A daemon that gets `MemoryError` past the cap, and the traceback fails the tests."""
    directory = tmp_path_factory.mktemp("capped")
    # Under this name, one process runs four turns at once.
    agent = scripted_agent.settings(directory / "agent", "--name", "hermes-agent", max_processes=1)
    with Daemon(directory, providers={"agent": agent}) as daemon:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        App(daemon).wait_until_ready("agent")
        yield daemon
