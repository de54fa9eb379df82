from tests.system.test_builtins import *  # noqa: F403
