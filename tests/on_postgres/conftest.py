"""Each module here imports another's tests, which then run with every daemon on PostgreSQL and Redis.

The tests of the store, contexts and skills do so through their `s3` place.
"""

from pathlib import Path

import pytest

from tests.conftest import bridge as embedded_bridge
from tests.support.cluster import shared_services
from tests.support.daemon import Daemon


def pytest_itemcollected(item):
    if item.path.is_relative_to(Path(__file__).parent):
        item.add_marker(pytest.mark.programs)


@pytest.fixture(scope="module", autouse=True)
def on_postgres(postgres, redis):
    embedded = Daemon.__init__

    def shared(self, directory, env=None, **settings):
        shared_env, shared_settings = shared_services(postgres, redis)
        embedded(
            self, directory, shared_env | (env or {}), **{"drain_seconds": 0, **shared_settings, **settings}
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Daemon, "__init__", shared)
        yield


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    yield from embedded_bridge.__wrapped__(tmp_path_factory)
