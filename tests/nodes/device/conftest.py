import pytest

from tests.support.devices import ScriptedDevice, device_key


@pytest.fixture
def dial():
    """Opens scripted devices, and closes them afterwards."""
    opened = []

    def dial(client, id):
        opened.append(ScriptedDevice(client, id))
        return opened[-1]

    yield dial
    for device in opened:
        device.socket.close()


@pytest.fixture
def device(admin, dial, root):
    """Connected, and yet to say hello."""
    return dial(device_key(admin, root), root)
