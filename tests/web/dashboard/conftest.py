from contextlib import ExitStack

import pytest

from tests.support import scripted_agent
from tests.support.app import App
from tests.support.browser import Tab, chromium
from tests.support.daemon import Daemon
from tests.support.htbp import Client


@pytest.fixture(scope="module")
def browser():
    """Not for the session: no other module could run an event loop of its own meanwhile."""
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    """Of a daemon whose agent `first` is scripted, and whose agent `broken` cannot start."""
    directory = tmp_path_factory.mktemp("daemon")
    (directory / "projects").mkdir()
    providers = {
        "first": scripted_agent.settings(directory / "agent", "--name", "gemini"),
        "broken": {"protocol": "acp", "command": [directory / "absent"]},
    }
    with Daemon(directory, providers=providers, workspace_roots=[directory / "projects"]) as daemon:
        App(daemon).wait_until_ready("first")
        yield Client(daemon)


@pytest.fixture
def open_tab(browser, admin):
    with ExitStack() as stack:
        yield lambda daemon=admin.daemon, **options: stack.enter_context(Tab(browser, daemon, **options))


@pytest.fixture
def tab(open_tab):
    return open_tab().sign_in()
