import pytest

from tests.support.scripted_gateway import ScriptedGateway


@pytest.fixture(scope="module")
def gateway():
    with ScriptedGateway() as gateway:
        yield gateway
