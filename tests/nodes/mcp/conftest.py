from tests.support.mcp.fixtures import path, scripted  # noqa: F401
