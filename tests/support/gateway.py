"""Fixtures for a module whose tests share one daemon and one HTTP upstream."""

import itertools

import pytest

from tests.support.daemon import Daemon
from tests.support.htbp import Client
from tests.support.upstream import Upstream

_numbers = itertools.count()


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon")) as daemon:
        yield Client(daemon)


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def root():
    """A top-level path that no other test uses."""
    return f"area{next(_numbers)}"
