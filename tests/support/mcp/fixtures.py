"""For the conftest.py of each folder that tests MCP."""

import itertools
from contextlib import ExitStack

import pytest

from tests.support.mcp.scripted import ScriptedServer

_numbers = itertools.count()


@pytest.fixture
def path():
    """One that no other test mounts."""
    return f"node{next(_numbers)}"


@pytest.fixture
def scripted():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(ScriptedServer(*args, **options))
