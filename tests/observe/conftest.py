import pytest

from tests.support import scripted_agent
from tests.support.app import App
from tests.support.daemon import Daemon
from tests.support.htbp import Client


@pytest.fixture(scope="package")
def admin(tmp_path_factory):
    directory = tmp_path_factory.mktemp("observed")
    providers = {
        "agent": scripted_agent.settings(directory / "agent", "--name", "gemini"),
        "absent": {"protocol": "acp", "command": ["no-such-agent"]},
    }
    with Daemon(directory, providers=providers) as daemon:
        App(daemon).wait_until_ready("agent")
        yield Client(daemon)
