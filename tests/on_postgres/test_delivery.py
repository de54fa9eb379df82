from tests.nodes.device.conftest import *  # noqa: F403
from tests.nodes.device.test_delivery import *  # noqa: F403

# It reads SQLite's files.
del test_an_operation_from_the_call_to_its_result_is_never_on_disk_in_the_clear  # noqa: F821
