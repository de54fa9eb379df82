import gc
import itertools
from contextlib import ExitStack

import pytest
from hypothesis import settings
from twisted.logger import formatEvent, globalLogPublisher

from tests.support.daemon import Daemon

pytest.register_assert_rewrite("tests.support")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture
def start_daemon(tmp_path):
    """Starts daemons with the given `env` and settings. A traceback in a log fails the test."""
    numbers = itertools.count()
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Daemon(tmp_path / f"daemon{next(numbers)}", **options))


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
