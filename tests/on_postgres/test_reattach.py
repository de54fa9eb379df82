from tests.agents.test_reattach import *  # noqa: F403
